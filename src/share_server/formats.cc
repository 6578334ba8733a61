#include "share_server/formats.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"
#include "crypto/hash.h"
#include "meta/record.h"
#include "stripe/format/share_layout.h"
#include "stripe/format/share_trailer.h"

namespace strewfs::serve {
namespace {

constexpr std::size_t kMostCells = 1 << 18;
constexpr std::size_t kBlockBytes = 64 * kKiB;
constexpr std::string_view kRecipeMagic = "strewrc1";
constexpr std::string_view kContainerMagic = "strewct1";
constexpr std::size_t kHeadBytes = 16;  // a magic, and the size of what is framed
constexpr std::size_t kMostTableBytes = 16 * kMiB;

std::uint64_t big_endian(ByteView bytes) {
  std::uint64_t number = 0;
  for (const std::uint8_t byte : bytes) number = number << 8 | byte;
  return number;
}

std::uint64_t check_of(ByteView bytes) {
  const Digest digest = sha256(bytes);
  return big_endian(ByteView(digest).first(7));
}

std::string frame(std::string_view magic, std::string_view body) {
  std::string framed(magic);
  append_key_part(framed, std::uint64_t{body.size()});
  framed += body;
  const Digest digest = sha256(as_bytes(framed));
  return framed += as_text(digest);
}

std::string_view unframe(std::string_view magic, std::string_view framed) {
  if (framed.size() >= kHeadBytes + sizeof(Digest) && framed.starts_with(magic)) {
    const std::string_view covered = framed.substr(0, framed.size() - sizeof(Digest));
    const Digest digest = sha256(as_bytes(covered));
    if (framed.ends_with(as_text(digest))) return covered.substr(kHeadBytes);
  }
  fail(Fault::kCorrupt, "it is torn or damaged");
}

std::string_view owner_of(const Recipe& recipe, std::size_t piece) {
  return piece < recipe.cell_count ? std::string_view() : recipe.user;
}

bool is_well_formed(const Recipe& recipe) {
  return recipe.cell_count <= recipe.pieces.size() &&
         recipe.tags.size() == recipe.cell_count * kTagBytes;
}

void lay_out(std::vector<Entry>& entries, std::uint64_t offset) {
  for (Entry& entry : entries) {
    entry.offset = offset;
    offset += entry.piece.size_bytes;
  }
}

}  // namespace

std::string_view Recipe::tag(std::size_t piece) const {
  if (piece >= cell_count) return {};
  return std::string_view(tags).substr(piece * kTagBytes, kTagBytes);
}

std::uint64_t Recipe::size_bytes() const {
  std::uint64_t size = tags.size() + tail.size();
  for (const Piece& piece : pieces) size += piece.size_bytes;
  return size;
}

CutObject cut_object(const ContainerStorage& storage, const std::string& user,
                     const std::string& path, ByteView object) {
  std::vector<std::uint32_t> cells = find_cells(object, kMostCells);
  const auto is_odd = [](std::uint32_t size) { return size == 0 || size > kContainerBytes; };
  if (std::ranges::any_of(cells, is_odd)) cells.clear();

  CutObject cut{.recipe = {.user = user, .path = path, .cell_count = cells.size()}};
  const auto take_piece = [&](std::uint32_t size) {
    const std::string_view owner = owner_of(cut.recipe, cut.contents.size());
    const Content content{storage.fingerprint(owner, object.first(size)), object.first(size)};
    cut.contents.push_back(content);
    cut.recipe.pieces.push_back({content.fingerprint, size});
    object = object.subspan(size);
  };
  for (const std::uint32_t size : cells) {
    take_piece(size);
    cut.recipe.tags += as_text(object.first(kTagBytes));
    object = object.subspan(kTagBytes);
  }
  // A small object so takes one write to the backend.
  if (object.size() < kBlockBytes) {
    cut.recipe.tail = as_text(object);
  } else {
    while (!object.empty()) take_piece(std::min(object.size(), kBlockBytes));
  }
  return cut;
}

bool is_piece_of(const ContainerStorage& storage, const Recipe& recipe, std::size_t piece,
                 ByteView bytes) {
  return storage.fingerprint(owner_of(recipe, piece), bytes) == recipe.pieces[piece].fingerprint;
}

std::string encode_recipe(const Recipe& recipe) {
  std::string bytes = frame(kRecipeMagic, to_wire(recipe));
  if (!is_well_formed(recipe) || bytes.size() > kMostStoredBytes) {
    fail(Fault::kFailed, "an object's recipe is too large or malformed, and is not stored");
  }
  return bytes;
}

Recipe decode_recipe(std::string_view bytes) {
  auto recipe = from_wire<Recipe>(unframe(kRecipeMagic, bytes));
  if (!is_well_formed(recipe)) fail(Fault::kCorrupt, "it is malformed");
  return recipe;
}

bool Entry::is_intact_in(std::string_view container) const {
  return offset + piece.size_bytes <= container.size() && check_of(bytes_in(container)) == check;
}

ByteView Entry::bytes_in(std::string_view container) const {
  return as_bytes(container.substr(offset, piece.size_bytes));
}

Container encode_container(const std::vector<Content>& contents) {
  Container container;
  std::size_t contents_bytes = 0;
  for (const auto& [fingerprint, bytes] : contents) {
    container.entries.push_back(
        {{fingerprint, static_cast<std::uint32_t>(bytes.size())}, check_of(bytes)});
    contents_bytes += bytes.size();
  }
  container.bytes = frame(kContainerMagic, to_wire(container.entries));
  if (container.bytes.size() > kMostTableBytes ||
      container.bytes.size() + contents_bytes > kMostStoredBytes) {
    fail(Fault::kFailed, "a container is too large, and is not stored");
  }
  lay_out(container.entries, container.bytes.size());
  container.bytes.reserve(container.bytes.size() + contents_bytes);
  for (const Content& content : contents) container.bytes += as_text(content.bytes);
  return container;
}

std::vector<Entry> read_entries(ContainerStorage& storage, const Stored& container) {
  const auto get = [&](std::uint64_t size) {
    return storage.get(Kind::kContainer, container.serial, {0, size});
  };
  // Nearly every table comes with the first request.
  std::string front = get(std::clamp<std::uint64_t>(container.size_bytes, kHeadBytes, kBlockBytes));
  const std::uint64_t table_bytes = big_endian(as_bytes(front).first(kHeadBytes).last(8));
  if (table_bytes > kMostTableBytes) fail(Fault::kCorrupt, "it is damaged");
  const std::uint64_t framed_bytes = kHeadBytes + table_bytes + sizeof(Digest);
  if (front.size() < framed_bytes) front = get(framed_bytes);
  front.resize(framed_bytes);
  auto entries = from_wire<std::vector<Entry>>(unframe(kContainerMagic, front));
  lay_out(entries, framed_bytes);
  return entries;
}

}  // namespace strewfs::serve

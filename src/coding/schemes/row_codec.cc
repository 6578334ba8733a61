#include "coding/schemes/row_codec.h"

#include "coding/schemes/scheme.h"

namespace strewfs {
namespace {

void check_cells(const Coding& coding, MutableCells cells, std::size_t cell_bytes) {
  require(std::ssize(cells) == coding.share_count());
  for (const MutableByteView cell : cells) require(cell.size() == cell_bytes);
}

void check_cells(const Coding& coding, Cells cells, std::size_t cell_bytes) {
  require(std::ssize(cells) == coding.share_count());
  for (const ByteView cell : cells) {
    if (cell.empty() || cell.size() == cell_bytes) continue;
    fail(Fault::kCorrupt, "a cell has {} bytes, but its row needs {}", cell.size(), cell_bytes);
  }
}

}  // namespace

std::size_t row_capacity(const Coding& coding) {
  return std::size_t{coding.cell_size} * coding.data - definition_of(coding.scheme).trailer_bytes;
}

std::size_t cell_size_for(const Coding& coding, std::size_t row_bytes) {
  return RowLayout(coding, row_bytes).cell_bytes();
}

std::size_t key_cell_size(const Coding& coding) {
  return definition_of(coding.scheme).key_cell_bytes;
}

std::optional<ShareSet> plan_read(const Coding& coding, std::size_t row_bytes, Range wanted,
                                  std::span<const int> up) {
  if (wanted.size == 0) return ShareSet();
  const auto enough = static_cast<std::size_t>(coding.shares_to_read());
  const int share_count = coding.share_count();
  ShareSet available;
  ShareSet earliest;
  for (const int share : up) {
    require(share >= 0 && share < share_count);
    available.set(share);
    if (available.count() <= enough) earliest = available;
  }

  if (const auto direct_shares = definition_of(coding.scheme).direct_shares) {
    const PieceRange pieces = RowLayout(coding, row_bytes).pieces_holding(wanted);
    const ShareSet direct = direct_shares(coding, pieces);
    if (direct.count() < enough && (direct & available) == direct) return direct;
  }
  if (earliest.count() < enough) return std::nullopt;
  return earliest;
}

struct RowCodec::Parts {
  SchemeSetup setup;
  std::unique_ptr<Scheme> scheme = definition_of(setup.coding.scheme).make(setup);
  std::unique_ptr<PieceCipher> cipher;
  Scratch scratch;

  // Made late: a rebuild needs none, and key cells decide its key.
  PieceCipher& ready_cipher() {
    if (!cipher) cipher = scheme->make_cipher();
    return *cipher;
  }
};

RowCodec::RowCodec(const Coding& coding, const CodecKeys& keys, EngineKind engine)
    : parts_(new Parts{{coding, keys, engine}}) {
  require(!find_flaw(coding));
}

RowCodec::~RowCodec() = default;

void RowCodec::encode_key(Random& random, MutableCells cells) {
  const Coding& coding = parts_->setup.coding;
  check_cells(coding, cells, key_cell_size(coding));
  parts_->cipher.reset();
  parts_->scheme->encode_key(random, cells);
}

void RowCodec::decode_key(Cells cells) {
  const Coding& coding = parts_->setup.coding;
  check_cells(coding, cells, key_cell_size(coding));
  parts_->cipher.reset();
  parts_->scheme->decode_key(cells);
}

void RowCodec::encode(std::uint64_t row_number, ByteView plain, Random& random,
                      MutableCells cells) {
  const RowLayout layout(parts_->setup.coding, plain.size());
  check_cells(parts_->setup.coding, cells, layout.cell_bytes());
  PieceSource source(layout, parts_->ready_cipher(), row_number, plain);
  parts_->scheme->encode(source, random, cells);
}

void RowCodec::decode(Row row, Range wanted, Cells cells, MutableByteView out) {
  if (wanted.size == 0) return;
  const RowLayout layout(parts_->setup.coding, row.size_bytes);
  check_cells(parts_->setup.coding, cells, layout.cell_bytes());
  PieceSink sink(layout, parts_->ready_cipher(), parts_->scratch, row.number, wanted, out);
  parts_->scheme->decode(cells, sink);
}

void RowCodec::rebuild(Cells cells, int share, MutableByteView out) {
  check_cells(parts_->setup.coding, cells, out.size());
  require(share >= 0 && share < std::ssize(cells));
  parts_->scheme->share_code().derive({0, cells}, {share, {&out, 1}}, {0, out.size()});
}

void RowCodec::rebuild_key(Cells cells, int share, MutableByteView out) {
  const Coding& coding = parts_->setup.coding;
  check_cells(coding, cells, key_cell_size(coding));
  require(share >= 0 && share < std::ssize(cells) && out.size() == key_cell_size(coding));
  parts_->scheme->rebuild_key(cells, share, out);
}

}  // namespace strewfs

#include "tests/unit/fs/random_operations.h"

#include <algorithm>
#include <array>
#include <functional>

namespace strewfs {
namespace {

using Action = std::function<std::string()>;  // returns its answer, in words

std::uint64_t number(InodeId id) {
  return static_cast<std::uint64_t>(id);
}

std::string words(Place place) {
  return fmt::format("{}/{}", number(place.directory), place.name);
}

std::string words(InodeId id, Range range) {
  return fmt::format("{} at {}+{}", number(id), range.offset, range.size);
}

std::string words(std::optional<std::uint64_t> answer) {
  return answer ? std::to_string(*answer) : "nothing";
}

Action without_answer(std::function<void()> action) {
  return [action = std::move(action)] {
    action();
    return "done";
  };
}

std::string outcome_of(const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.fault() != Fault::kPosix || error.to_errno() == EIO || error.to_errno() == EROFS)
      throw;
    return error.what();
  }
}

}  // namespace

struct RandomOperations::Operation {
  std::string words;
  Action on_vfs;
  Action on_model;
};

PolicySet interleaved_policies(const Policy& usual, const Policy& other) {
  return {{usual, other},
          {{"/", usual.name}, {"/a/b", other.name}, {"/b", other.name}, {"/b/c", usual.name}}};
}

void compare(Vfs& vfs, const Model& model) {
  if (const auto difference = find_difference(model.image(), image_of(vfs))) {
    throw Disagreement(*difference);
  }
  for (const InodeId id : model.held()) {
    const FileImage expected = model.image(id);
    if (expected.links > 0) continue;
    if (const auto difference = find_difference(expected, image_of(vfs, id))) {
      throw Disagreement("a deleted file: " + *difference);
    }
  }
  const Vfs::Totals totals = vfs.totals();
  if (totals.inodes != model.inode_count() || totals.live_bytes != model.live_bytes()) {
    throw Disagreement(fmt::format("expected {} inodes with {} bytes, found {} with {}",
                                   model.inode_count(), model.live_bytes(), totals.inodes,
                                   totals.live_bytes));
  }
}

std::string RandomOperations::step(Vfs& vfs, Model& model) {
  const Operation operation = draw(vfs, model);
  const std::string found = outcome_of(operation.on_vfs);
  const std::string expected = outcome_of(operation.on_model);
  if (found != expected) {
    throw Disagreement(fmt::format("{}: expected {}, found {}", operation.words, expected, found));
  }
  return fmt::format("{}: {}", operation.words, found);
}

RandomOperations::Operation RandomOperations::draw(Vfs& vfs, Model& model) {
  using Self = RandomOperations;
  static constexpr std::array kDraws{
      &Self::draw_lookup, &Self::draw_lookup, &Self::draw_lookup,  &Self::draw_forget,
      &Self::draw_forget, &Self::draw_make,   &Self::draw_make,    &Self::draw_make,
      &Self::draw_link,   &Self::draw_remove, &Self::draw_remove,  &Self::draw_rename,
      &Self::draw_rename, &Self::draw_rename, &Self::draw_set,     &Self::draw_xattr,
      &Self::draw_read,   &Self::draw_write,  &Self::draw_write,   &Self::draw_write,
      &Self::draw_write,  &Self::draw_share,  &Self::draw_allocate};
  return (this->*kDraws.at(below(kDraws.size())))(vfs, model);
}

InodeId RandomOperations::pick(const Model& model, std::uint32_t type) {
  std::vector<InodeId> ids = model.held();
  if (type != 0 && !one_in(20)) {
    std::erase_if(ids, [&](InodeId id) { return (model.mode(id) & S_IFMT) != type; });
  }
  return ids.empty() ? InodeId::kRoot : ids.at(below(ids.size()));
}

Place RandomOperations::pick_place(const Model& model) {
  static constexpr std::array<std::string_view, 4> kNames{"a", "b", "c", "\xff\n"};
  return {pick(model, S_IFDIR), kNames.at(below(kNames.size()))};
}

// Of every scale up to beyond a stripe, and often on whole pages.
Range RandomOperations::pick_range() {
  const std::uint64_t scale = one_in(12) ? 160 * kKiB : one_in(2) ? 20 * kKiB : 200;
  const Range range{below(scale), 1 + below(scale)};
  if (!one_in(4)) return range;
  return {round_up(range.offset, kBlockBytes), round_up(range.size, kBlockBytes)};
}

timespec RandomOperations::pick_time() {
  if (one_in(3)) return {.tv_sec = 0, .tv_nsec = UTIME_NOW};
  return {.tv_sec = static_cast<time_t>(random_()),
          .tv_nsec = static_cast<long>(below(1'000'000'000))};
}

std::string RandomOperations::pick_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  // Noise, bytes that compress, and bytes that other writes have too.
  std::mt19937_64 source(one_in(2) ? random_() : 0);
  const unsigned mask = one_in(2) ? 0xff : 0x03;
  std::ranges::generate(bytes, [&] { return static_cast<char>(source() & mask); });
  return bytes;
}

RandomOperations::Operation RandomOperations::draw_lookup(Vfs& vfs, Model& model) {
  const Place place = pick_place(model);
  return {"lookup " + words(place),
          [=, &vfs] { return words(vfs.names().lookup(place).value_or(Stat{}).st_ino); },
          [=, &model] { return words(number(model.lookup(place).value_or(InodeId::kNone))); }};
}

RandomOperations::Operation RandomOperations::draw_forget(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, 0);
  return {"forget " + words(number(id)), without_answer([=, &vfs] { vfs.names().forget(id, 1); }),
          without_answer([=, &model] { model.forget(id); })};
}

RandomOperations::Operation RandomOperations::draw_make(Vfs& vfs, Model& model) {
  static constexpr std::array<std::uint32_t, 10> kTypes{
      S_IFREG, S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFDIR, S_IFDIR, S_IFDIR, S_IFLNK, S_IFCHR};
  const Place place = pick_place(model);
  NewFile file{.mode = kTypes.at(below(kTypes.size()))};
  file.mode |= below(ALLPERMS + 1);
  file.uid = below(3);
  file.gid = below(3);
  if (S_ISCHR(file.mode)) file.device = random_();
  if (S_ISLNK(file.mode)) file.link_target = "../some/where";
  const auto id = std::make_shared<InodeId>();
  return {fmt::format("make {} with mode {:o}", words(place), file.mode),
          without_answer([=, &vfs] { *id = InodeId{vfs.names().make(place, file).st_ino}; }),
          without_answer([=, &model] { model.make(place, file, *id); })};
}

RandomOperations::Operation RandomOperations::draw_link(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, S_IFREG);
  const Place place = pick_place(model);
  return {fmt::format("link {} as {}", number(id), words(place)),
          without_answer([=, &vfs] { vfs.names().link(id, place); }),
          without_answer([=, &model] { model.link(id, place); })};
}

RandomOperations::Operation RandomOperations::draw_remove(Vfs& vfs, Model& model) {
  const Place place = pick_place(model);
  const bool as_directory = one_in(3);
  const auto remove = as_directory ? &Names::remove_directory : &Names::unlink;
  return {(as_directory ? "rmdir " : "unlink ") + words(place),
          without_answer([=, &vfs] { (vfs.names().*remove)(place); }),
          without_answer([=, &model] { model.remove(place, as_directory); })};
}

RandomOperations::Operation RandomOperations::draw_rename(Vfs& vfs, Model& model) {
  const Place from = pick_place(model);
  const Place to = pick_place(model);
  const auto mode = one_in(2) ? RenameMode::kReplace : static_cast<RenameMode>(below(3));
  return {fmt::format("rename {} to {} in mode {}", words(from), words(to), static_cast<int>(mode)),
          without_answer([=, &vfs] { vfs.names().rename(from, to, mode); }),
          without_answer([=, &model] { model.rename(from, to, mode); })};
}

RandomOperations::Operation RandomOperations::draw_set(Vfs& vfs, Model& model) {
  AttributeChange change;
  if (one_in(2)) change.size_bytes = pick_range().offset;
  if (one_in(3)) change.permissions = below(ALLPERMS + 1);
  if (one_in(3)) change.uid = below(3);
  if (one_in(3)) change.gid = below(3);
  if (one_in(3)) change.accessed = pick_time();
  if (one_in(3)) change.modified = pick_time();
  const InodeId id = pick(model, change.size_bytes ? S_IFREG : 0);
  return {fmt::format("set attributes of {}, size {}", number(id), words(change.size_bytes)),
          without_answer([=, &vfs] { vfs.attributes().set(id, change); }),
          without_answer([=, &model] { model.set(id, change); })};
}

RandomOperations::Operation RandomOperations::draw_xattr(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, 0);
  const std::string name = fmt::format("user.{}", below(2));
  if (one_in(3)) {
    return {fmt::format("remove {} from {}", name, number(id)),
            without_answer([=, &vfs] { vfs.xattrs().remove(id, name); }),
            without_answer([=, &model] { model.remove_xattr(id, name); })};
  }
  const std::string value = pick_bytes(below(4));
  const auto mode = static_cast<XattrMode>(below(3));
  return {fmt::format("set {} of {} in mode {}", name, number(id), static_cast<int>(mode)),
          without_answer([=, &vfs] { vfs.xattrs().set(id, name, value, mode); }),
          without_answer([=, &model] { model.set_xattr(id, name, value, mode); })};
}

RandomOperations::Operation RandomOperations::draw_read(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, S_IFREG);
  const Range range = pick_range();
  const auto digest = [](std::string_view bytes) {
    return fmt::format("{} bytes with hash {:x}", bytes.size(),
                       std::hash<std::string_view>()(bytes));
  };
  return {"read " + words(id, range),
          [=, &vfs] {
            Bytes bytes(range.size, '?');
            bytes.resize(vfs.reader().read(id, range.offset, bytes));
            return digest(as_text(bytes));
          },
          [=, &model] { return digest(model.read(id, range)); }};
}

RandomOperations::Operation RandomOperations::draw_write(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, S_IFREG);
  Range range = pick_range();
  if (one_in(3)) range.offset = model.image(id).bytes.size();
  const std::string bytes = pick_bytes(range.size);
  return {"write " + words(id, range),
          without_answer([=, &vfs] { vfs.contents().write(id, range.offset, as_bytes(bytes)); }),
          without_answer([=, &model] { model.write(id, range.offset, bytes); })};
}

RandomOperations::Operation RandomOperations::draw_allocate(Vfs& vfs, Model& model) {
  const InodeId id = pick(model, S_IFREG);
  const Range range = pick_range();
  const auto allocation = static_cast<Allocation>(below(4));
  return {fmt::format("allocate {} in mode {}", words(id, range), static_cast<int>(allocation)),
          without_answer([=, &vfs] { vfs.contents().allocate(id, range, allocation); }),
          without_answer([=, &model] { model.allocate(id, range, allocation); })};
}

RandomOperations::Operation RandomOperations::draw_share(Vfs& vfs, Model& model) {
  const InodeId source = pick(model, S_IFREG);
  const InodeId target = pick(model, S_IFREG);
  const Range range = pick_range();
  const std::uint64_t offset = pick_range().offset;
  const auto is_excused = std::make_shared<bool>(false);
  return {fmt::format("share {} with {} at {}", words(source, range), number(target), offset),
          [=, this, &vfs] {
            const auto shared = vfs.contents().clone(source, range, target, offset);
            *is_excused = !shared && may_refuse_to_share_;
            return words(shared);
          },
          [=, &model] {
            return words(*is_excused ? std::nullopt : model.clone(source, range, target, offset));
          }};
}

}  // namespace strewfs

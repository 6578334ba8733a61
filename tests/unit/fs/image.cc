#include "tests/unit/fs/image.h"

#include <algorithm>

namespace strewfs {
namespace {

Timestamp to_timestamp(timespec time) {
  return {time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)};
}

void read_contents(Vfs& vfs, FileImage& file, std::size_t size_bytes) {
  Bytes bytes(size_bytes + 1, '?');
  bytes.resize(vfs.reader().read(file.id, 0, bytes));
  file.bytes = as_text(bytes);
  for (std::uint64_t hole = 0; const auto data = vfs.contents().seek(file.id, hole, Seek::kData);) {
    hole = vfs.contents().seek(file.id, *data, Seek::kHole).value();
    file.data.push_back({*data, hole - *data});
  }
}

void add_tree(Vfs& vfs, const std::string& path, InodeId id, Image& image) {
  image[path] = image_of(vfs, id);
  if (!S_ISDIR(image[path].mode)) return;
  std::vector<ListedEntry> entries;
  vfs.names().list(id, 0, ListDetail::kNamesOnly, [&](const ListedEntry& entry) {
    if (entry.name != "." && entry.name != "..") entries.push_back(entry);
    return true;
  });
  for (const ListedEntry& entry : entries) {
    add_tree(vfs, path + "/" + entry.name, InodeId{entry.stat.st_ino}, image);
  }
}

std::string describe(const FileImage& file) {
  std::string text = fmt::format(
      "inode {}, mode {:o}, owner {}:{}, {} links, device {}, {} bytes, {} blocks, {} xattrs, "
      "times",
      static_cast<std::uint64_t>(file.id), file.mode, file.uid, file.gid, file.links, file.device,
      file.bytes.size(), file.blocks, file.xattrs.size());
  for (const Timestamp time : {file.accessed, file.modified, file.changed}) {
    text += fmt::format(" {}.{:09}", time.seconds, time.nanoseconds);
  }
  for (const Range range : file.data) text += fmt::format(", data {}+{}", range.offset, range.size);
  return text;
}

}  // namespace

FileImage image_of(Vfs& vfs, InodeId id) {
  const Stat stat = vfs.attributes().get(id);
  FileImage file{.id = InodeId{stat.st_ino},
                 .mode = stat.st_mode,
                 .uid = stat.st_uid,
                 .gid = stat.st_gid,
                 .links = stat.st_nlink,
                 .device = stat.st_rdev,
                 .blocks = static_cast<std::uint64_t>(stat.st_blocks),
                 .accessed = to_timestamp(stat.st_atim),
                 .modified = to_timestamp(stat.st_mtim),
                 .changed = to_timestamp(stat.st_ctim)};
  if (S_ISREG(file.mode)) read_contents(vfs, file, stat.st_size);
  if (S_ISLNK(file.mode)) file.bytes = vfs.attributes().link_target(id);
  for (const std::string& name : vfs.xattrs().list(id)) {
    file.xattrs[name] = vfs.xattrs().get(id, name).value();
  }
  return file;
}

Image image_of(Vfs& vfs) {
  Image image;
  add_tree(vfs, "", InodeId::kRoot, image);
  return image;
}

std::optional<std::string> find_difference(const FileImage& expected, const FileImage& found) {
  if (expected == found) return std::nullopt;
  const auto agreeing =
      std::ranges::mismatch(expected.bytes, found.bytes).in1 - expected.bytes.begin();
  return fmt::format("expected {}\n  found {}\n  their first {} bytes agree", describe(expected),
                     describe(found), agreeing);
}

std::optional<std::string> find_difference(const Image& expected, const Image& found) {
  for (const auto& [path, file] : expected) {
    if (!found.contains(path)) return fmt::format("\"{}\" is missing", path);
    if (const auto difference = find_difference(file, found.at(path))) {
      return fmt::format("\"{}\": {}", path, *difference);
    }
  }
  for (const auto& [path, file] : found) {
    if (!expected.contains(path)) return fmt::format("\"{}\" should not be there", path);
  }
  return std::nullopt;
}

}  // namespace strewfs

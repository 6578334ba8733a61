#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fs/vfs.h"

namespace strewfs {

// All that a program can see of one file.
struct FileImage {
  InodeId id{};
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t links = 0;
  std::uint64_t device = 0;
  std::uint64_t blocks = 0;
  Timestamp accessed;
  Timestamp modified;
  Timestamp changed;
  std::string bytes;        // or a link's target
  std::vector<Range> data;  // what is no hole
  std::map<std::string, std::string> xattrs;

  bool operator==(const FileImage&) const = default;
};

// All that a program can see of a volume, by path; the root is "".
using Image = std::map<std::string, FileImage>;

FileImage image_of(Vfs& vfs, InodeId id);
Image image_of(Vfs& vfs);

// The first difference, in words; nothing if they are equal.
std::optional<std::string> find_difference(const FileImage& expected, const FileImage& found);
std::optional<std::string> find_difference(const Image& expected, const Image& found);

}  // namespace strewfs

#include "tests/simulation/merge_check.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <ranges>

namespace strewfs::simulation {
namespace {

const FileImage* file_at(const Image& image, const std::string& path) {
  const auto found = image.find(path);
  return found == image.end() ? nullptr : &found->second;
}

InodeId id_at(const Image& image, const std::string& path) {
  return image.contains(path) ? image.at(path).id : InodeId::kNone;
}

std::vector<std::string> paths_of(const Image& image, InodeId id) {
  std::vector<std::string> paths;
  for (const auto& [path, file] : image) {
    if (file.id == id) paths.push_back(path);
  }
  return paths;
}

const FileImage* file_numbered(const Image& image, InodeId id) {
  const std::vector<std::string> paths = paths_of(image, id);
  return paths.empty() ? nullptr : &image.at(paths.front());
}

bool is_same_version(const FileImage& one, const FileImage& other) {
  return (one.mode & S_IFMT) == (other.mode & S_IFMT) && one.device == other.device &&
         one.bytes == other.bytes && one.data == other.data;
}

bool is_named_incomplete(const std::string& path) {
  return path.find(" (incomplete ", path.rfind('/')) != std::string::npos;
}

bool is_part_of(const FileImage& part, const FileImage& whole) {
  return S_ISREG(part.mode) && S_ISREG(whole.mode) && part.bytes.size() == whole.bytes.size() &&
         std::ranges::all_of(part.data, [&](Range range) {
           return part.bytes.compare(range.offset, range.size, whole.bytes, range.offset,
                                     range.size) == 0;
         });
}

// A directory's times and its count of links follow from what both sides do in it.
std::optional<FileImage> own_part_of(const FileImage* file) {
  if (file == nullptr) return std::nullopt;
  FileImage part = *file;
  if (S_ISDIR(part.mode)) {
    part.modified = part.changed = {};
    part.links = 0;
  }
  return part;
}

// One side's changes, and how the other side bears on them.
struct Side {
  const Image& base;
  const Image& own;
  const Image& other;

  bool has_changed(const std::string& path) const {
    return own_part_of(file_at(own, path)) != own_part_of(file_at(base, path));
  }

  // Whether a join has moved a version of the base to this copy, and the other side has gone on
  // from that version.
  bool is_outdated_copy(const FileImage& file) const {
    if (!S_ISREG(file.mode) || file_numbered(base, file.id) != nullptr ||
        paths_of(own, file.id).front().find(" (conflict ") == std::string::npos) {
      return false;
    }
    return std::ranges::any_of(base | std::views::values, [&](const FileImage& old) {
      return is_same_version(old, file) && own_part_of(file_numbered(other, old.id)) != old;
    });
  }

  // The same for a copy that this side has changed since, which only its name then tells.
  bool is_copy_of_changed(const std::string& path) const {
    const std::size_t label = path.find(" (conflict ", path.rfind('/'));
    if (label == std::string::npos || file_numbered(base, id_at(own, path)) != nullptr)
      return false;
    const FileImage* old = file_at(base, path.substr(0, label));
    return old != nullptr && paths_of(other, old->id) != paths_of(base, old->id);
  }

  bool must_keep(const FileImage& file) const {
    if (is_outdated_copy(file)) return false;
    const FileImage* before = file_numbered(base, file.id);
    if (before == nullptr || !is_same_version(*before, file)) return true;
    const FileImage* rival = file_numbered(other, file.id);
    const auto has_unlinked = [&](const Image& side) {
      return !std::ranges::includes(paths_of(side, file.id), paths_of(base, file.id));
    };
    return rival != nullptr && is_same_version(*rival, file) &&
           !(before->links > 1 && has_unlinked(own) && has_unlinked(other));
  }

  bool is_tree_left_alone(const std::string& top) const {
    const auto below = [&](const Image& image) {
      return std::ranges::subrange(image.lower_bound(top + '/'), image.lower_bound(top + '0'));
    };
    return std::ranges::equal(below(base), below(other)) &&
           (base.contains(top) ? other.contains(top) && base.at(top) == other.at(top)
                               : !other.contains(top));
  }

  // Whether the other side has touched neither what is at `path`, nor the way there.
  bool is_left_alone(const std::string& path) const {
    if (own.contains(path) && (is_outdated_copy(own.at(path)) || is_copy_of_changed(path)))
      return false;
    const InodeId id = id_at(own, path);
    if (own_part_of(file_numbered(other, id)) != own_part_of(file_numbered(base, id))) return false;
    for (std::string step = path; !step.empty(); step.resize(step.rfind('/'))) {
      const InodeId passed = id_at(own, step);
      if (paths_of(other, passed) != paths_of(base, passed) ||
          (passed != id_at(base, step) && !is_tree_left_alone(step))) {
        return false;
      }
    }
    return true;
  }

  bool is_undisputed() const {
    const auto is_settled = [&](const auto& file) {
      return !has_changed(file.first) || is_left_alone(file.first);
    };
    return std::ranges::all_of(own, is_settled) && std::ranges::all_of(base, is_settled);
  }

  std::optional<std::string> find_misplaced(const Image& found) const {
    for (const auto& [path, file] : own) {
      if (!is_left_alone(path)) continue;
      if (!found.contains(path)) return fmt::format("\"{}\" is missing", path);
      if (auto difference = find_difference(*own_part_of(&file), *own_part_of(&found.at(path)))) {
        return fmt::format("\"{}\": {}", path, *difference);
      }
    }
    return std::nullopt;
  }
};

}  // namespace

bool MergeCheck::is_undisputed() const {
  return Side{base, ours, theirs}.is_undisputed() && Side{base, theirs, ours}.is_undisputed();
}

std::optional<std::string> MergeCheck::find_fault(const Image& found) const {
  bool lacks_bytes = false;
  const auto stands_for = [&](const Image::value_type& result, const FileImage& version) {
    if (is_same_version(result.second, version)) return true;
    const bool is_part =
        may_lack_bytes && is_named_incomplete(result.first) && is_part_of(result.second, version);
    lacks_bytes |= is_part;
    return is_part;
  };
  for (const auto& result : found) {
    const auto has_it = [&](const auto& file) { return stands_for(result, file.second); };
    if (std::ranges::none_of(theirs, has_it) && std::ranges::none_of(ours, has_it)) {
      return fmt::format("\"{}\" is no version that a side had", result.first);
    }
  }
  const Side our_side{base, ours, theirs};
  const Side their_side{base, theirs, ours};
  for (const Side* side : {&our_side, &their_side}) {
    for (const auto& [path, file] : side->own) {
      const auto is_it = [&, &version = file](const auto& one) { return stands_for(one, version); };
      if (side->must_keep(file) && std::ranges::none_of(found, is_it)) {
        return fmt::format("{} version of \"{}\" is lost", side == &our_side ? "our" : "their",
                           path);
      }
    }
  }
  if (auto fault = their_side.find_misplaced(found)) return fault;
  if (lacks_bytes) return std::nullopt;
  if (auto fault = our_side.find_misplaced(found)) return fault;
  if (!is_undisputed()) return std::nullopt;
  for (const auto& [path, file] : found) {
    if (!(our_side.has_changed(path) ? ours : theirs).contains(path)) {
      return fmt::format("\"{}\" should not be there", path);
    }
  }
  return std::nullopt;
}

bool could_come_of_both(const MergeCheck& first, const MergeCheck& second, const Image& found) {
  const auto has = [](const Image& image, const FileImage& version) {
    return std::ranges::any_of(
        image, [&](const auto& file) { return is_same_version(file.second, version); });
  };
  for (const auto& [path, file] : found) {
    if (!has(first.theirs, file) && !has(first.ours, file) && !has(second.ours, file)) return false;
  }
  for (const MergeCheck* merge : {&first, &second}) {
    for (const auto& [path, file] : merge->ours) {
      if (!has(merge->base, file) && !has(found, file)) return false;
    }
  }
  return std::ranges::all_of(first.theirs, [&](const auto& file) {
    return has(found, file.second) ||
           !Side{first.base, first.theirs, first.ours}.must_keep(file.second) ||
           !Side{second.base, second.theirs, second.ours}.must_keep(file.second);
  });
}

}  // namespace strewfs::simulation

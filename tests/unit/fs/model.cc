#include "tests/unit/fs/model.h"

#include <algorithm>
#include <cerrno>

namespace strewfs {
namespace {

constexpr char kHole = 0;
constexpr char kData = 1;

std::string slice(const std::string& bytes, Range range) {
  return range.offset < bytes.size() ? bytes.substr(range.offset, range.size) : "";
}

std::vector<Range> data_ranges(const std::string& mapped) {
  std::vector<Range> ranges;
  for (std::size_t start = mapped.find(kData); start != std::string::npos;) {
    const std::size_t end = std::min(mapped.find(kHole, start), mapped.size());
    ranges.push_back({start, end - start});
    start = mapped.find(kData, end);
  }
  return ranges;
}

std::uint64_t data_bytes(const std::string& mapped) {
  std::uint64_t sum = 0;
  for (const Range range : data_ranges(mapped)) sum += range.size;
  return sum;
}

}  // namespace

Model::Model(const FileImage& root, PolicySet policies, Clock& clock)
    : files_{{InodeId::kRoot, {.image = root}}}, policies_(std::move(policies)), clock_(&clock) {}

// `top` itself is "".
Model::Paths Model::paths_below(InodeId top) const {
  Paths paths{{"", top}};
  for (const auto& [name, child] : files_.at(top).children) {
    for (const auto& [path, id] : paths_below(child)) paths["/" + name + path] = id;
  }
  return paths;
}

std::optional<std::string> Model::path_of(InodeId id) const {
  for (const auto& [path, found] : paths_below(InodeId::kRoot)) {
    if (found == id) return path;
  }
  return std::nullopt;
}

std::string Model::path_of(Place place) const {
  return fmt::format("{}/{}", path_of(place.directory).value(), place.name);
}

FileImage Model::image(InodeId id) const {
  const File& file = files_.at(id);
  FileImage image = file.image;
  image.links = id == InodeId::kRoot ? 1 : 0;
  for (const auto& [parent_id, parent] : files_) {
    for (const auto& [name, child] : parent.children) image.links += child == id ? 1 : 0;
  }
  if (S_ISDIR(image.mode) && image.links > 0) {
    image.links += 1 + std::ranges::count_if(file.children, [&](const auto& child) {
                     return S_ISDIR(mode(child.second));
                   });
  }
  image.data = data_ranges(file.mapped);
  image.blocks = divide_up(data_bytes(file.mapped), 512);
  return image;
}

Image Model::image() const {
  Image all;
  for (const auto& [path, id] : paths_below(InodeId::kRoot)) all[path] = image(id);
  return all;
}

std::uint64_t Model::live_bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [id, file] : files_) sum += data_bytes(file.mapped);
  return sum;
}

std::vector<InodeId> Model::held() const {
  std::vector<InodeId> ids;
  for (const auto& [id, file] : files_) {
    if (id == InodeId::kRoot || file.lookups > 0) ids.push_back(id);
  }
  return ids;
}

void Model::delete_early(InodeId id, const FileImage* emptied) {
  if (emptied == nullptr) {
    for (auto& [parent_id, parent] : files_) {
      std::erase_if(parent.children, [&](const auto& child) { return child.second == id; });
    }
    files_.erase(id);
    return;
  }
  File& file = files_.at(id);
  file.image.bytes.assign(emptied->bytes.size(), '\0');
  file.mapped.assign(emptied->bytes.size(), kHole);
  file.image.modified = emptied->modified;
  file.image.changed = emptied->changed;
}

void Model::make_partial(Place place, InodeId id, InodeId source) {
  File partial = files_.at(source);
  partial.image.id = id;
  partial.image.mode &= ~(S_ISUID | S_ISGID);
  partial.image.xattrs.clear();
  partial.lookups = 1;
  require(files_.emplace(id, partial).second);
  put(place, id);
  files_.at(id).image.changed = partial.image.changed;
}

void Model::put_contents(InodeId id, const FileImage& old, Timestamp changed) {
  File& file = files_.at(id);
  file.image.bytes = old.bytes;
  file.mapped.assign(old.bytes.size(), kHole);
  for (const Range range : old.data)
    file.mapped.replace(range.offset, range.size, range.size, kData);
  file.image.modified = old.modified;
  file.image.changed = changed;
}

void Model::remount() {
  for (auto& [id, file] : files_) file.lookups = 0;
  collect_garbage();
}

void Model::collect_garbage() {
  std::erase_if(files_,
                [&](const auto& each) { return each.second.lookups == 0 && !path_of(each.first); });
}

std::optional<InodeId> Model::lookup(Place place) {
  const auto& children = files_.at(place.directory).children;
  const auto found = children.find(place.name);
  if (found == children.end()) return std::nullopt;
  ++files_.at(found->second).lookups;
  return found->second;
}

void Model::forget(InodeId id) {
  if (id != InodeId::kRoot) --files_.at(id).lookups;
  collect_garbage();
}

std::optional<InodeId> Model::find_to_change(Place place) const {
  if (!S_ISDIR(mode(place.directory))) refuse(ENOTDIR);
  if (!path_of(place.directory)) refuse(ENOENT);
  const auto& children = files_.at(place.directory).children;
  const auto found = children.find(place.name);
  return found == children.end() ? std::nullopt : std::optional(found->second);
}

// Marks the directory, and the files that lose and gain the name.
void Model::put(Place place, std::optional<InodeId> id) {
  const Timestamp now = clock_->calendar();
  File& directory = files_.at(place.directory);
  directory.image.modified = directory.image.changed = now;
  if (const auto old = directory.children.extract(std::string(place.name))) {
    files_.at(old.mapped()).image.changed = now;
  }
  if (!id) return;
  directory.children.emplace(place.name, *id);
  files_.at(*id).image.changed = now;
}

void Model::make(Place place, const NewFile& file, InodeId id) {
  if (find_to_change(place)) refuse(EEXIST);
  const Timestamp now = clock_->calendar();
  FileImage image{.id = id,
                  .mode = file.mode,
                  .uid = file.uid,
                  .gid = file.gid,
                  .device = file.device,
                  .accessed = now,
                  .modified = now,
                  .bytes = std::string(file.link_target)};
  if ((mode(place.directory) & S_ISGID) != 0) {
    image.gid = files_.at(place.directory).image.gid;
    image.mode |= S_ISDIR(file.mode) ? S_ISGID : 0;
  }
  const std::string& policy = policies_.policy_for(path_of(place)).name;
  require(files_.emplace(id, File{.image = image, .policy = policy, .lookups = 1}).second);
  put(place, id);
}

void Model::check_policies(InodeId id, const std::string& from, const std::string& to) const {
  for (const auto& [below, file] : paths_below(id)) {
    if (policies_.policy_for(from + below) != policies_.policy_for(to + below)) refuse(EXDEV);
  }
}

void Model::link(InodeId id, Place place) {
  if (find_to_change(place)) refuse(EEXIST);
  if (S_ISDIR(mode(id))) refuse(EPERM);
  if (!path_of(id)) refuse(ENOENT);
  check_policies(id, *path_of(id), path_of(place));
  put(place, id);
  ++files_.at(id).lookups;
}

void Model::check_removable(InodeId id, bool as_directory) const {
  if (as_directory && !S_ISDIR(mode(id))) refuse(ENOTDIR);
  if (!as_directory && S_ISDIR(mode(id))) refuse(EISDIR);
  if (!files_.at(id).children.empty()) refuse(ENOTEMPTY);
}

void Model::remove(Place place, bool as_directory) {
  const std::optional<InodeId> id = find_to_change(place);
  if (!id) refuse(ENOENT);
  check_removable(*id, as_directory);
  put(place, std::nullopt);
  collect_garbage();
}

void Model::check_no_loop(InodeId id, Place to) const {
  for (const auto& [path, below] : paths_below(id)) {
    if (below == to.directory) refuse(EINVAL);
  }
}

void Model::rename(Place from, Place to, RenameMode mode) {
  const std::optional<InodeId> source = find_to_change(from);
  const std::optional<InodeId> target = find_to_change(to);
  if (!source || (!target && mode == RenameMode::kExchange)) refuse(ENOENT);
  if (target && mode == RenameMode::kNoReplace) refuse(EEXIST);
  if (source == target) return;
  check_no_loop(*source, to);
  if (mode == RenameMode::kExchange) {
    check_no_loop(*target, from);
    check_policies(*target, path_of(to), path_of(from));
  } else if (target) {
    check_removable(*target, S_ISDIR(this->mode(*source)));
  }
  check_policies(*source, path_of(from), path_of(to));
  put(from, mode == RenameMode::kExchange ? target : std::nullopt);
  put(to, source);
  collect_garbage();
}

Model::File& Model::regular_file(InodeId id) {
  if (S_ISDIR(mode(id))) refuse(EISDIR);
  if (!S_ISREG(mode(id))) refuse(EINVAL);
  return files_.at(id);
}

void Model::set(InodeId id, const AttributeChange& change) {
  const Timestamp now = clock_->calendar();
  const auto time_of = [&](timespec time) {
    return time.tv_nsec == UTIME_NOW
               ? now
               : Timestamp{time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)};
  };
  FileImage& image = files_.at(id).image;
  if (change.size_bytes) {
    regular_file(id).mapped.resize(*change.size_bytes);
    image.bytes.resize(*change.size_bytes);
    image.modified = now;
  }
  if (change.permissions) image.mode = (image.mode & S_IFMT) | *change.permissions;
  if (change.uid) image.uid = *change.uid;
  if (change.gid) image.gid = *change.gid;
  if (change.accessed) image.accessed = time_of(*change.accessed);
  if (change.modified) image.modified = time_of(*change.modified);
  image.changed = now;
}

void Model::set_xattr(InodeId id, const std::string& name, const std::string& value,
                      XattrMode mode) {
  FileImage& image = files_.at(id).image;
  if (mode == XattrMode::kCreate && image.xattrs.contains(name)) refuse(EEXIST);
  if (mode == XattrMode::kReplace && !image.xattrs.contains(name)) refuse(ENODATA);
  image.xattrs[name] = value;
  image.changed = clock_->calendar();
}

void Model::remove_xattr(InodeId id, const std::string& name) {
  FileImage& image = files_.at(id).image;
  if (image.xattrs.erase(name) == 0) refuse(ENODATA);
  image.changed = clock_->calendar();
}

std::string Model::read(InodeId id, Range range) {
  return slice(regular_file(id).image.bytes, range);
}

// The file grows to `offset` even if there are no bytes.
void Model::overwrite(File& file, std::uint64_t offset, const std::string& bytes,
                      const std::string& mapped) {
  const std::size_t size = std::max<std::size_t>(file.mapped.size(), offset + bytes.size());
  file.image.bytes.resize(size);
  file.image.bytes.replace(offset, bytes.size(), bytes);
  file.mapped.resize(size);
  file.mapped.replace(offset, bytes.size(), mapped);
  file.image.modified = file.image.changed = clock_->calendar();
}

void Model::write(InodeId id, std::uint64_t offset, const std::string& bytes) {
  overwrite(regular_file(id), offset, bytes, std::string(bytes.size(), kData));
}

void Model::allocate(InodeId id, Range range, Allocation allocation) {
  File& file = regular_file(id);
  const std::uint64_t size = file.mapped.size();
  const auto zero = [&](std::uint64_t offset, std::uint64_t count) {
    overwrite(file, offset, std::string(count, '\0'), std::string(count, kHole));
  };
  switch (allocation) {
    case Allocation::kExtend:
      return zero(range.end(), 0);
    case Allocation::kKeepSize:
      return zero(0, 0);
    case Allocation::kPunchHole:
      return zero(std::min(range.offset, size), range.intersect({0, size}).size);
    case Allocation::kZeroAndExtend:
      return zero(range.offset, range.size);
  }
}

std::optional<std::uint64_t> Model::clone(InodeId source, Range range, InodeId target,
                                          std::uint64_t target_offset) {
  const File& from = regular_file(source);
  File& to = regular_file(target);
  const std::string mapped = slice(from.mapped, range);
  if (from.policy != to.policy && data_bytes(mapped) > 0) return std::nullopt;
  if (!mapped.empty()) overwrite(to, target_offset, slice(from.image.bytes, range), mapped);
  return mapped.size();
}

}  // namespace strewfs

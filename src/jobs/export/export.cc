#include "jobs/export/export.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <optional>

#include "base/buffer.h"
#include "base/file.h"
#include "base/text.h"
#include "base/wire.h"
#include "config/paths.h"
#include "fs/policy_rules.h"
#include "jobs/export/export_ledger.h"

namespace strewfs {
namespace {

constexpr std::size_t kExportBatch = 256;
constexpr int kMaxDepth = 512;  // each level holds a descriptor
constexpr std::uint64_t kExportPieceBytes = kMiB;
constexpr std::uint64_t kSalvageBytes = 64 * kKiB;
constexpr int kMaxCopyAttempts = 4;
// In the ledger, the version of a directory, and of anything that the next run should make anew.
constexpr std::uint64_t kNoVersion = 0;

// One entry of the volume, and where it goes.
struct Item {
  InodeId id{};
  Inode inode;
  std::string path;  // in the volume
  int directory = -1;
  std::string name;
  int depth = 0;
};

// What has an item's name in the destination.
struct Occupant {
  ExportLedger::Status status;
  std::optional<std::uint64_t> version;  // nothing unless it is this export's own work
};

void check(int result, std::string_view action) {
  if (result != 0) fail_errno(action);
}

// A system call would take it for a shorter string.
bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

bool is_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == std::string_view::npos &&
         !has_nul(name);
}

bool is_same_version(const Inode& before, const Inode& now) {
  return before.changed == now.changed && before.modified == now.modified &&
         before.size_bytes == now.size_bytes;
}

Descriptor open_beneath(int directory, const std::string& name, int flags) {
  Descriptor file(openat(directory, name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) fail_errno("cannot open it in the destination");
  return file;
}

[[noreturn]] void refuse_occupant() {
  fail(Fault::kFailed, "something else has its name in the destination; it is left");
}

// For anything but a directory or a regular file.
bool is_same_node(const Item& item, const ExportLedger::Status& found) {
  const Inode& inode = item.inode;
  if (!S_ISLNK(inode.mode))
    return makedev(found.stx_rdev_major, found.stx_rdev_minor) == inode.device;
  std::string target(inode.target.size() + 1, '\0');
  const ssize_t size = readlinkat(item.directory, item.name.c_str(), target.data(), target.size());
  return target.substr(0, std::max<ssize_t>(size, 0)) == inode.target;
}

void set_owner_mode_and_times(const Inode& inode, int directory, const std::string& name) {
  // Only root may give files away, and without its owner a file must not run as anyone.
  const bool has_owner =
      fchownat(directory, name.c_str(), inode.uid, inode.gid, AT_SYMLINK_NOFOLLOW) == 0;
  if (!S_ISLNK(inode.mode)) {
    const mode_t kept = has_owner || S_ISDIR(inode.mode) ? ALLPERMS : ACCESSPERMS | S_ISVTX;
    check(fchmodat(directory, name.c_str(), inode.mode & kept, AT_SYMLINK_NOFOLLOW),
          "cannot set its mode");
  }
  const std::array<timespec, 2> times = {{{inode.accessed.seconds, inode.accessed.nanoseconds},
                                          {inode.modified.seconds, inode.modified.nanoseconds}}};
  check(utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
        "cannot set its times");
}

std::string name_beside(const Item& item, std::string_view kind) {
  return fmt::format("{}.{}.strewfs-{}", item.name.substr(0, 200),
                     static_cast<std::uint64_t>(item.id), kind);
}

class Exporter {
 public:
  Exporter(Vfs& vfs, const Progress& progress, const ExportOptions& options)
      : vfs_(vfs), progress_(progress), options_(options) {}

  ExportReport run(std::string_view path, const std::string& destination) {
    Item top{.path = fmt::format("/{}", fmt::join(split(path, '/'), "/"))};
    const std::optional<InodeId> id = vfs_.read(
        [&](const CatalogView& catalog) { return catalog.resolve(InodeId::kRoot, top.path); });
    if (!id) fail(Fault::kFailed, "the volume has no {}", printable(top.path));
    top.id = *id;
    top.inode = inode_of(top.id);
    top_path_ = top.path == "/" ? "" : top.path;

    place_ = follow_links(destination.starts_with('/') ? destination
                                                       : current_directory() + '/' + destination);
    keep_out_of_backends(place_);
    if (S_ISDIR(top.inode.mode)) {
      copy_top_directory(top, destination);
    } else {
      open_place_of_file(top, destination);
      open_ledger();
      copy(top);
    }
    check(syncfs(top_.get()), "cannot write " + destination);
    return std::move(report_);
  }

 private:
  Inode inode_of(InodeId id) {
    std::optional<Inode> inode =
        vfs_.read([&](const CatalogView& catalog) { return catalog.inode(id); });
    if (!inode) fail(Fault::kFailed, "it was deleted meanwhile");
    return std::move(*inode);
  }

  void keep_out_of_backends(const std::string& place) const {
    const auto backend = options_.backends ? options_.backends->holder_of(place) : std::nullopt;
    if (!backend) return;
    fail(Fault::kUsage,
         "{} is in backend \"{}\", whose provider would get the files as plain text; export to "
         "another place",
         place, *backend);
  }

  void open_ledger() {
    if (options_.ledger_directory.empty()) return;
    ledger_ = ExportLedger(options_.ledger_directory, options_.ledger_key,
                           to_wire(options_.snapshot, top_path_),
                           ExportLedger::look_at(top_.get(), "").value());
  }

  std::uint64_t version_of(const Item& item) const {
    const Inode& inode = item.inode;
    return ledger_.digest_of(to_wire(item.id, inode.changed, inode.modified, inode.size_bytes));
  }

  std::optional<Occupant> find_occupant(int directory, const std::string& name) const {
    const std::optional<ExportLedger::Status> found = ExportLedger::look_at(directory, name);
    if (!found) return std::nullopt;
    return Occupant{*found, ledger_.version_of(*found)};
  }

  // Runs `step`, which takes the item's name from whatever has it, unless that is a stranger's.
  void displace(const Item& item, const std::function<void()>& step) {
    const std::optional<Occupant> old = find_occupant(item.directory, item.name);
    if (old && !old->version) refuse_occupant();
    const Descriptor held = old ? open_beneath(item.directory, item.name, O_PATH) : Descriptor();
    step();
    if (old) ledger_.note(held.get(), "", *old->version);  // it may have other names
  }

  void make_room(const Item& item) {
    const std::optional<Occupant> old = find_occupant(item.directory, item.name);
    if (!old) return;
    displace(item, [&] {
      check(unlinkat(item.directory, item.name.c_str(),
                     S_ISDIR(old->status.stx_mode) ? AT_REMOVEDIR : 0),
            "cannot remove what an earlier run put under its name");
    });
  }

  void copy_top_directory(Item& top, const std::string& destination) {
    const bool is_new = mkdir(destination.c_str(), S_IRWXU) == 0;
    if (!is_new && errno != EEXIST) fail_errno("cannot make " + destination);
    top_ = open_file(destination, O_RDONLY | O_DIRECTORY);
    top.directory = top_.get();
    top.name = ".";
    open_ledger();
    fill_directory(top, is_new || find_occupant(top_.get(), "")->version.has_value());
  }

  void open_place_of_file(Item& item, const std::string& destination) {
    Stat found{};
    const bool goes_inside = stat(destination.c_str(), &found) == 0 && S_ISDIR(found.st_mode);
    const std::string full =
        goes_inside ? destination + item.path.substr(item.path.rfind('/')) : destination;
    const std::size_t name_start = full.rfind('/') + 1;
    top_ = open_file(full.substr(0, name_start) + ".", O_RDONLY | O_DIRECTORY);
    item.directory = top_.get();
    item.name = full.substr(name_start);
  }

  // One entry's failure does not stop the others, unless they would all meet it.
  void attempt(const Item& item, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.fault() == Fault::kFull) throw;
      report_.losses.push_back({item.path, error.what(), error.fault() == Fault::kCorrupt});
    }
  }

  void report_progress() {
    progress_(
        fmt::format("{} entries and {} exported", report_.entries, format_size(report_.bytes)));
  }

  void copy(const Item& item) {
    report_progress();
    attempt(item, [&] {
      S_ISDIR(item.inode.mode) ? copy_directory(item) : copy_leaf(item);
      ++report_.entries;
    });
  }

  void copy_leaf(const Item& item) {
    const std::optional<Occupant> old = find_occupant(item.directory, item.name);
    if (old && !old->version) {
      if (!has_same_contents(item, old->status)) refuse_occupant();
      return;
    }
    if ((!old || old->version != version_of(item)) && !link_to_first(item)) {
      if (old && S_ISDIR(old->status.stx_mode)) make_room(item);
      S_ISREG(item.inode.mode) ? copy_file(item) : copy_node(item);
    }
    if (item.inode.links > 1) first_paths_.emplace(item.id, item.path);
  }

  // Size and time prove nothing: a file can be rewritten and keep both.
  bool has_same_contents(const Item& item, const ExportLedger::Status& found) {
    if ((found.stx_mode & S_IFMT) != (item.inode.mode & S_IFMT)) return false;
    if (!S_ISREG(item.inode.mode)) return is_same_node(item, found);
    if (found.stx_size != item.inode.size_bytes) return false;
    const Descriptor file = open_beneath(item.directory, item.name, O_RDONLY | O_NONBLOCK);
    Buffer other(kExportPieceBytes);
    for (std::uint64_t offset = 0; offset < found.stx_size; offset += kExportPieceBytes) {
      const std::size_t size = std::min<std::uint64_t>(kExportPieceBytes, found.stx_size - offset);
      const MutableByteView ours = buffer_.view().first(size);
      const MutableByteView theirs = other.view().first(size);
      if (!read_range(item, offset, ours)) {
        fail(Fault::kCorrupt, "it cannot be read, to compare it with the file in the destination");
      }
      if (read_fully_at(file.get(), offset, theirs) < size || as_text(ours) != as_text(theirs)) {
        return false;
      }
      report_progress();
    }
    return true;
  }

  void copy_directory(const Item& item) {
    if (item.depth > kMaxDepth) {
      fail(Fault::kFailed, "it lies more than {} levels deep; export it by itself", kMaxDepth);
    }
    keep_out_of_backends(absolute_path(item.path.substr(top_path_.size() + 1), place_));
    const std::optional<Occupant> old = find_occupant(item.directory, item.name);
    const bool is_there = old && S_ISDIR(old->status.stx_mode);
    if (!is_there) {
      make_room(item);
      check(mkdirat(item.directory, item.name.c_str(), S_IRWXU),
            "cannot make it in the destination");
    }
    fill_directory(item, !is_there || old->version.has_value());
  }

  // A directory that is not the export's own keeps its owner, mode and attributes.
  void fill_directory(const Item& item, bool is_own) {
    if (is_own) {
      // One that takes no modes is reported when it is finished.
      fchmodat(item.directory, item.name.c_str(), S_IRWXU, AT_SYMLINK_NOFOLLOW);
      ledger_.note(item.directory, item.name, kNoVersion);
    }
    const Descriptor directory = open_beneath(item.directory, item.name, O_RDONLY | O_DIRECTORY);
    copy_entries(item, directory);
    if (!is_own) return;
    attempt(item, [&] { finish(item, directory, item.name); });
    ledger_.note(directory.get(), "", kNoVersion);
  }

  void copy_entries(const Item& parent, const Descriptor& directory) {
    for (std::uint64_t position = 0;;) {
      const std::vector<Entry> entries = vfs_.read([&](const CatalogView& catalog) {
        return catalog.entries(parent.id, position, kExportBatch);
      });
      if (entries.empty()) return;
      position = entries.back().position;
      for (const Entry& entry : entries) {
        Item item{.id = entry.inode,
                  .path = (parent.path == "/" ? "" : parent.path) + "/" + entry.name,
                  .directory = directory.get(),
                  .name = entry.name,
                  .depth = parent.depth + 1};
        attempt(item, [&] {
          if (!is_file_name(item.name)) fail(Fault::kFailed, "no file can have this name");
          item.inode = inode_of(item.id);
          copy(item);
        });
      }
    }
  }

  // False if it must be copied after all.
  bool link_to_first(const Item& item) {
    const auto first = first_paths_.find(item.id);
    if (first == first_paths_.end()) return false;
    const auto names = split(std::string_view(first->second).substr(top_path_.size()), '/');
    Descriptor directory(dup(top_.get()));
    for (std::size_t i = 0; directory && i + 1 < names.size(); ++i) {
      directory = Descriptor(openat(directory.get(), std::string(names[i]).c_str(),
                                    O_PATH | O_DIRECTORY | O_NOFOLLOW));
    }
    if (!directory) return false;
    make_room(item);
    const std::string name(names.back());
    if (linkat(directory.get(), name.c_str(), item.directory, item.name.c_str(), 0) != 0)
      return false;
    ledger_.note(item.directory, item.name, version_of(item));
    return true;
  }

  void copy_node(const Item& item) {
    const Inode& inode = item.inode;
    if (has_nul(inode.target)) fail(Fault::kFailed, "no link can have its target");
    make_room(item);
    check(S_ISLNK(inode.mode)
              ? symlinkat(inode.target.c_str(), item.directory, item.name.c_str())
              : mknodat(item.directory, item.name.c_str(), inode.mode & S_IFMT, inode.device),
          "cannot make it in the destination");
    ledger_.note(item.directory, item.name, kNoVersion);
    set_owner_mode_and_times(inode, item.directory, item.name);
    ledger_.note(item.directory, item.name, version_of(item));
  }

  // A read that meets a collected stripe takes in the writer's newer commits, so a file can change
  // while it is copied.
  void copy_file(Item item) {
    for (int attempts = 1; !copy_version(item); ++attempts) {
      if (attempts == kMaxCopyAttempts) fail(Fault::kFailed, "it keeps changing; export it again");
      item.inode = inode_of(item.id);
    }
  }

  // It gets its name only once it is whole. False, with nothing left behind, if it has changed.
  bool copy_version(const Item& item) {
    const std::string draft = name_beside(item, "draft");
    unlinkat(item.directory, draft.c_str(), 0);
    const Descriptor file = open_beneath(item.directory, draft, O_WRONLY | O_CREAT | O_EXCL);
    const std::uint64_t bytes_before = report_.bytes;
    const std::uint64_t lost_bytes = copy_extents(item, file);
    const std::optional<Inode> now =
        vfs_.read([&](const CatalogView& catalog) { return catalog.inode(item.id); });
    if (!now || !is_same_version(item.inode, *now)) {
      unlinkat(item.directory, draft.c_str(), 0);
      report_.bytes = bytes_before;
      return false;
    }
    check(ftruncate(file.get(), static_cast<off_t>(item.inode.size_bytes)), "cannot set its size");
    if (lost_bytes > 0 && report_.bytes == bytes_before) {
      unlinkat(item.directory, draft.c_str(), 0);
      fail(Fault::kCorrupt, "none of it can be read");
    }
    if (lost_bytes > 0) keep_partial(item, draft, lost_bytes);
    const std::size_t losses_before = report_.losses.size();
    attempt(item, [&] { finish(item, file, draft); });
    displace(item, [&] {
      check(renameat(item.directory, draft.c_str(), item.directory, item.name.c_str()),
            "cannot name it in the destination");
    });
    const bool is_whole = report_.losses.size() == losses_before;
    ledger_.note(item.directory, item.name, is_whole ? version_of(item) : kNoVersion);
    const std::string partial = name_beside(item, "partial");
    if (const auto old = find_occupant(item.directory, partial); old && old->version) {
      unlinkat(item.directory, partial.c_str(), 0);
    }
    return true;
  }

  // An earlier run may have saved more, and its owner may have mended that since. The ledger has
  // a partial file's count of lost bytes as its version.
  [[noreturn]] void keep_partial(const Item& item, const std::string& draft,
                                 std::uint64_t lost_bytes) {
    const std::string partial = name_beside(item, "partial");
    const std::optional<Occupant> old = find_occupant(item.directory, partial);
    if (old && old->version.value_or(0) < lost_bytes) {
      unlinkat(item.directory, draft.c_str(), 0);
      fail(Fault::kCorrupt, "{} of it cannot be read; {}, of an earlier run, is left as it is",
           format_size(lost_bytes), partial);
    }
    check(renameat(item.directory, draft.c_str(), item.directory, partial.c_str()),
          "cannot name it in the destination");
    ledger_.note(item.directory, partial, lost_bytes);
    fail(Fault::kCorrupt, "{} of it cannot be read; the rest is in {}, with zeros in the gaps",
         format_size(lost_bytes), partial);
  }

  // Returns how many bytes could not be read. Holes stay holes.
  std::uint64_t copy_extents(const Item& item, const Descriptor& file) {
    std::uint64_t lost_bytes = 0;
    for (Range rest{0, item.inode.size_bytes}; rest.size > 0;) {
      const std::vector<Extent> extents = vfs_.read(
          [&](const CatalogView& catalog) { return catalog.extents(item.id, rest, kExportBatch); });
      if (extents.empty()) break;
      Range piece = extents.front().range().intersect(rest);
      for (const Extent& next : extents) {
        if (next.offset == piece.end()) piece.size += next.size;
      }
      piece = piece.intersect(rest).intersect({piece.offset, kExportPieceBytes});
      if (!copy_range(item, piece, file)) lost_bytes += salvage(item, piece, file);
      rest = {piece.end(), rest.end() - piece.end()};
      report_progress();
    }
    return lost_bytes;
  }

  std::uint64_t salvage(const Item& item, Range piece, const Descriptor& file) {
    if (piece.size <= kSalvageBytes) return piece.size;
    std::uint64_t lost_bytes = 0;
    for (std::uint64_t offset = piece.offset; offset < piece.end(); offset += kSalvageBytes) {
      const Range part = piece.intersect({offset, kSalvageBytes});
      if (!copy_range(item, part, file)) lost_bytes += part.size;
    }
    return lost_bytes;
  }

  bool read_range(const Item& item, std::uint64_t offset, MutableByteView bytes) {
    try {
      return vfs_.reader().read(item.id, offset, bytes) == bytes.size();
    } catch (const Error&) {
      return false;  // the reader has logged why
    }
  }

  bool copy_range(const Item& item, Range range, const Descriptor& file) {
    const MutableByteView bytes = buffer_.view().first(range.size);
    if (!read_range(item, range.offset, bytes)) return false;
    write_fully_at(file.get(), range.offset, bytes);
    report_.bytes += bytes.size();
    return true;
  }

  void finish(const Item& item, const Descriptor& file, const std::string& name) {
    for (const std::string& key : vfs_.xattrs().list(item.id)) {
      const std::string value = vfs_.xattrs().get(item.id, key).value_or("");
      attempt(item, [&] {
        if (has_nul(key))
          fail(Fault::kFailed, "one of its attributes has a name that none can have");
        check(fsetxattr(file.get(), key.c_str(), value.data(), value.size(), 0),
              "cannot set its attribute " + key);
      });
    }
    set_owner_mode_and_times(item.inode, item.directory, name);
  }

  Vfs& vfs_;
  const Progress& progress_;
  const ExportOptions& options_;
  ExportLedger ledger_;
  Descriptor top_;
  std::string top_path_;                        // in the volume
  std::string place_;                           // the destination, absolute and free of links
  std::map<InodeId, std::string> first_paths_;  // of files with several links
  Buffer buffer_{kExportPieceBytes};
  ExportReport report_;
};

}  // namespace

ExportReport export_tree(Vfs& vfs, std::string_view path, const std::string& destination,
                         const Progress& progress, const ExportOptions& options) {
  return Exporter(vfs, progress, options).run(path, destination);
}

}  // namespace strewfs

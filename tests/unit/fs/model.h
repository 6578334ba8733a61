#pragma once

#include <map>
#include <optional>
#include <string>

#include "tests/unit/fs/image.h"

namespace strewfs {

// What Vfs must do, in the plainest way: whole files in memory. It refuses as Vfs does. A copy is
// an independent state, to go back to after a crash.
class Model {
 public:
  // `root` is that of an empty volume. The clock must outlive the model.
  Model(const FileImage& root, PolicySet policies, Clock& clock);

  Image image() const;
  FileImage image(InodeId id) const;
  // With those that are deleted but looked up.
  std::size_t inode_count() const { return files_.size(); }
  std::uint64_t live_bytes() const;
  // The root, and all that are looked up.
  std::vector<InodeId> held() const;
  std::uint32_t mode(InodeId id) const { return files_.at(id).image.mode; }
  // As a new mount finds it: nothing is looked up.
  void remount();
  // As a commit of early deletions leaves it: `id` is gone, or is as `emptied` shows it.
  void delete_early(InodeId id, const FileImage* emptied);
  // As a failed overwrite leaves it. The first keeps what `source` holds in a new file, which is
  // looked up. The second gives a file the bytes, holes and time of modification of `old`.
  void make_partial(Place place, InodeId id, InodeId source);
  void put_contents(InodeId id, const FileImage& old, Timestamp changed);

  std::optional<InodeId> lookup(Place place);
  void forget(InodeId id);
  // The number is the filesystem's to choose, but must be new.
  void make(Place place, const NewFile& file, InodeId id);
  void link(InodeId id, Place place);
  void remove(Place place, bool as_directory);
  void rename(Place from, Place to, RenameMode mode);

  void set(InodeId id, const AttributeChange& change);
  void set_xattr(InodeId id, const std::string& name, const std::string& value, XattrMode mode);
  void remove_xattr(InodeId id, const std::string& name);

  std::string read(InodeId id, Range range);
  void write(InodeId id, std::uint64_t offset, const std::string& bytes);
  void allocate(InodeId id, Range range, Allocation allocation);
  std::optional<std::uint64_t> clone(InodeId source, Range range, InodeId target,
                                     std::uint64_t target_offset);

 private:
  struct File {
    FileImage image;     // but for `links`, `blocks` and `data`, which are worked out
    std::string mapped;  // for each byte, whether it is no hole
    std::map<std::string, InodeId, std::less<>> children;
    std::string policy;
    int lookups = 0;
  };
  using Paths = std::map<std::string, InodeId>;

  Paths paths_below(InodeId top) const;
  std::optional<std::string> path_of(InodeId id) const;
  std::string path_of(Place place) const;
  std::optional<InodeId> find_to_change(Place place) const;
  void check_removable(InodeId id, bool as_directory) const;
  void check_no_loop(InodeId id, Place to) const;
  void check_policies(InodeId id, const std::string& from, const std::string& to) const;
  File& regular_file(InodeId id);
  void put(Place place, std::optional<InodeId> id);
  void overwrite(File& file, std::uint64_t offset, const std::string& bytes,
                 const std::string& mapped);
  void collect_garbage();

  std::map<InodeId, File> files_;
  PolicySet policies_;
  Clock* clock_;
};

}  // namespace strewfs

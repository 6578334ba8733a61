#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "backends/backend.h"
#include "base/mutex.h"
#include "keys/volume_keys.h"
#include "log/commit.h"

// A volume as it stood at a past moment, read from the versions that its providers keep. Each
// backend is wrapped, and everything above the wrapper is an ordinary reader.
//
// Providers' clocks differ, so only two things are chosen by time: the markers, and the commit. All
// else that the commit names is taken from whichever backend has it, whenever it was stored:
//
//   object             before `settle`               after `settle`
//   a marker           those that stood then         the same
//   a commit           those that stood then         the chosen one and those below it
//   a run or a share   any version                   any version
//
// An object is written once, so its oldest version is tried first: a later one may be the work of
// someone who has the key. A backend with no versions gives what it holds now, and has no say in
// the choice of the commit.
namespace strewfs {

// Make it with std::make_shared, since calls to its backends may outlive their callers.
// Thread-safe.
class Past : public std::enable_shared_from_this<Past> {
 public:
  explicit Past(Timestamp moment) : moment_(moment) {}

  Timestamp moment() const { return moment_; }
  // A backend that reads as above, and refuses every change. `name` is for the log.
  std::shared_ptr<Backend> wrap(std::string name, std::shared_ptr<Backend> present);

  // From now on, versions of commits and runs that `keys` do not open are passed over.
  void set_keys(const VolumeKeys& keys);
  // Ends the choice: `head` is the volume.
  void settle(CommitId head);
  // Only a share's reader can tell whether it is authentic. This makes reads of `share` give the
  // version after `skipped` others. False, and no change, if no backend has shown so many.
  bool choose_version(const ObjectName& share, std::size_t skipped);

 private:
  class View;
  struct Choice {
    std::size_t count = 0;
    std::size_t skipped = 0;
  };

  std::optional<CommitId> head() const;
  bool is_authentic(const ObjectName& name, std::string_view bytes) const;
  // How many of the `count` versions of `share` to skip.
  std::size_t choice_among(const ObjectName& share, std::size_t count);

  const Timestamp moment_;
  mutable Mutex mutex_;
  std::shared_ptr<const VolumeKeys> keys_ GUARDED_BY(mutex_);
  std::optional<CommitId> head_ GUARDED_BY(mutex_);
  std::map<ObjectName, Choice> choices_ GUARDED_BY(mutex_);  // of the shares that have several
};

}  // namespace strewfs

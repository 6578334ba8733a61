#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/mutex.h"

// Two things limit what a backend can take, and either may be unknown:
//
//   what it says   its answer to Backend::space, less what has been put since
//   its capacity   a limit from the config, less the bytes of the volume's objects there
//
// Listing all shares would take hundreds of requests, so the account does not. The catalog gives
// their sum (`set_counted`), and the account adds the shares that the catalog does not name yet. It
// learns the other objects from the listings that are made anyway.
namespace strewfs {

// The figures of one backend at one moment.
struct SpaceFigures {
  std::uint64_t storage = 0;  // equal for backends that may draw on the same space; 0 for none
  std::optional<Space> said;
  std::uint64_t put_since_bytes = 0;  // that `said` does not know of
  std::optional<Space> allowed;       // by its capacity
  std::uint64_t claimed_bytes = 0;    // by shares that are on their way
};

// What is known of one backend's space. Thread-safe.
class SpaceAccount {
 public:
  // Space that a share on its way will take. The account must outlive it.
  class Claim {
   public:
    Claim(SpaceAccount& account, std::uint64_t size_bytes);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

   private:
    SpaceAccount& account_;
    const std::uint64_t size_bytes_;
  };

  // One put, from its start to its end. Throws kFull if it would go beyond the capacity.
  class Put {
   public:
    Put(SpaceAccount& account, const ObjectName& name, std::uint64_t size_bytes);
    Put(const Put&) = delete;
    Put& operator=(const Put&) = delete;
    ~Put();
    void note_stored() { is_stored_ = true; }

   private:
    SpaceAccount& account_;
    const ObjectName& name_;
    const std::uint64_t size_bytes_;
    bool is_stored_ = false;
  };

  SpaceAccount(std::uint64_t storage, std::optional<std::uint64_t> capacity_bytes)
      : storage_(storage), capacity_bytes_(capacity_bytes) {}

  bool has_capacity() const { return capacity_bytes_.has_value(); }
  SpaceFigures figures() const;
  // The tighter of the two limits.
  std::optional<Space> space() const;

  Instant last_asked() const { return last_asked_; }
  // Gives the value for `note_answer`, which says whether the free space has grown.
  std::uint64_t note_question(Instant now);
  bool note_answer(const std::optional<Space>& space, std::uint64_t question);

  // Whether it has a capacity, and has yet to learn what lies in `folder`.
  bool lacks_listing_of(const std::string& folder) const;
  void note_listed(const std::string& folder, const std::vector<ObjectInfo>& objects);
  void note_removed(const ObjectName& name);

  // The shares that were put here, and that no count has included.
  std::set<ObjectName> uncounted_shares() const;
  // The catalog names `share_bytes` on this backend, `included` among them.
  void set_counted(std::uint64_t share_bytes, const std::vector<ObjectName>& included);

 private:
  void set_size(const ObjectName& name, std::uint64_t size_bytes) REQUIRES(mutex_);

  const std::uint64_t storage_;
  const std::optional<std::uint64_t> capacity_bytes_;
  std::atomic<Instant> last_asked_ = Instant::min();
  std::atomic<std::uint64_t> claimed_bytes_ = 0;

  mutable Mutex mutex_;
  std::set<std::string> listed_folders_ GUARDED_BY(mutex_);
  std::optional<Space> said_ GUARDED_BY(mutex_);
  std::uint64_t put_bytes_ GUARDED_BY(mutex_) = 0;      // ever
  std::uint64_t answered_at_ GUARDED_BY(mutex_) = 0;    // `put_bytes_` when `said_` was asked for
  std::uint64_t putting_bytes_ GUARDED_BY(mutex_) = 0;  // of the puts that run
  std::uint64_t counted_bytes_ GUARDED_BY(mutex_) = 0;  // of the shares that the catalog names
  std::uint64_t object_bytes_ GUARDED_BY(mutex_) = 0;   // the sum of `objects_`
  std::map<ObjectName, std::uint64_t> objects_ GUARDED_BY(mutex_);  // all others; under a capacity
};

}  // namespace strewfs

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "keys/volume_keys.h"
#include "stripe/format/stripe.h"

namespace strewfs {

// What this machine has checked of a volume, and what it has yet to check. Each change is on the
// local disk when its call returns, and several processes may share the file. Thread-safe.
class CheckNotes {
 public:
  // A member that has lost or missed commits, and so may lack shares.
  struct Suspect {
    MemberId member{};
    std::uint64_t times = 0;  // that it gave cause

    bool operator==(const Suspect&) const = default;
    static void fields(auto& self, auto& wire) { wire(self.member, self.times); }
  };

  // Notes on another volume count as none.
  CheckNotes(std::string path, const VolumeId& volume);

  // In seconds since 1970; 0 if this machine has made none.
  std::int64_t last_full_scrub() const;
  void note_full_scrub(Timestamp time);

  std::vector<Suspect> suspects() const;
  void suspect(MemberId member);
  // Does nothing if the member has given new cause since `checked` was taken.
  void acquit(const Suspect& checked);

  // Whether this machine wrote in that epoch, and so has seen its shares arrive.
  bool is_own(Epoch epoch) const;
  void note_own(Epoch epoch);

 private:
  struct Contents {
    VolumeId volume{};
    std::int64_t last_full_scrub = 0;
    std::vector<Suspect> suspects;
    Epoch settled_below = Epoch::kNone;  // older epochs count as our own
    std::vector<Epoch> own_epochs;

    static void fields(auto& self, auto& wire) {
      wire(self.volume, self.last_full_scrub, self.suspects, self.settled_below, self.own_epochs);
    }
  };

  void load() REQUIRES(mutex_);
  void change(const std::function<void(Contents&)>& edit);

  const std::string path_;
  mutable Mutex mutex_;
  Contents contents_ GUARDED_BY(mutex_);
  bool is_saved_ GUARDED_BY(mutex_) = true;
};

}  // namespace strewfs

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "log/replicas.h"

namespace strewfs {

// Who writes.
struct Holder {
  std::string host;
  std::string state_id;  // of its state directory, which only one process can have open
  std::string process;   // what lets its own machine see that it has died

  static void fields(auto& self, auto& wire) { wire(self.host, self.state_id, self.process); }
};

struct Claimant {
  Holder holder;
  // True only if that holder is certainly not running any more.
  std::function<bool(const Holder&)> has_died = [](const Holder&) { return false; };
};

// The right to write: objects on a quorum, of which the highest epoch wins. Clocks only keep
// writers from pushing each other out; what keeps commits apart is `fence`. Thread-safe.
class Lease {
 public:
  static constexpr Duration kTerm = std::chrono::seconds(60);

  Lease(Replicas& replicas, Claimant claimant);

  // What a claim does about another's lease that was not released. Calendars differ between
  // machines, so such a lease has lapsed only once it was watched for a term without a renewal.
  enum class Entry : std::uint8_t {
    kWait,   // watches it for as long as that takes
    kTry,    // throws, and a later claim goes on with the watch
    kForce,  // takes it
  };

  // Claims an epoch above `after` and above every claim; returns the members that took the claim.
  // Throws kFailed if another's lease is running. Only one claim may run at a time.
  std::vector<Member*> claim(Epoch after, Entry entry);
  // Does nothing until a third of the term has passed, or if it has lapsed.
  void renew_if_due();
  // Lets the next writer in at once. Never throws.
  void release();

  Epoch epoch() const;
  bool holds() const;
  // To run on a member after a commit's put: throws if a later epoch has been claimed there. A new
  // writer claims and then reads, the old one writes and then looks: one always sees the other.
  RequestGroup::Work fence() const;

 private:
  struct Term {
    Epoch epoch = Epoch::kNone;
    std::uint64_t renewal = 0;
    Uptime ends{};
    std::shared_ptr<std::atomic<bool>> overtaken = std::make_shared<std::atomic<bool>>(false);
  };

  // Another's lease object, and since when it has been the newest.
  struct Watch {
    ObjectName name;
    Instant since{};
  };

  Term term() const;
  Epoch await_vacancy(Entry entry);
  std::vector<Member*> announce(const Term& term, Duration length);
  void remove_outdated(const Term& term);

  Replicas& replicas_;
  Clock& clock_;
  const Claimant claimant_;
  Watch watch_;
  mutable Mutex mutex_;
  Term term_ GUARDED_BY(mutex_);
};

}  // namespace strewfs

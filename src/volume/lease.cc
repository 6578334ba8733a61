#include "volume/lease.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "volume/names.h"
#include "volume/survey.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxLeaseBytes = 4 * kKiB;

struct Announcement {
  Holder holder;
  std::int64_t ends_seconds = 0;  // by the holder's calendar; 0 once it is released

  static void fields(auto& self, auto& wire) { wire(self.holder, self.ends_seconds); }
};

Epoch epoch_in(const ObjectName& name) {
  const std::vector<std::uint64_t> numbers = numbers_in(name, 2);
  return numbers.empty() ? Epoch::kNone : Epoch{numbers[0]};
}

ObjectName lease_name(Epoch epoch, std::uint64_t renewal) {
  return numbered_name(kLeaseFolder, {static_cast<std::uint64_t>(epoch), renewal});
}

Round::Work make_fence(Epoch epoch, const Key& key,
                       const std::shared_ptr<std::atomic<bool>>& overtaken) {
  return [epoch, key, overtaken](Backend& backend, Call& call) {
    for (const ObjectInfo& object : backend.list(std::string(kLeaseFolder), call)) {
      if (epoch_in(object.name) <= epoch) continue;
      // A claim that is torn or forged was never counted by its maker either.
      if (!open_envelope(key, object.name, backend.get_all(object.name, kMaxLeaseBytes, call))) {
        continue;
      }
      *overtaken = true;
      fail(Fault::kFailed, "another writer has claimed the volume");
    }
  };
}

}  // namespace

Lease::Lease(Replicas& replicas, Claimant claimant)
    : replicas_(replicas), clock_(replicas.runtime().clock), claimant_(std::move(claimant)) {}

Lease::Term Lease::term() const {
  const std::scoped_lock lock(mutex_);
  return term_;
}

Epoch Lease::epoch() const {
  return term().epoch;
}

bool Lease::holds() const {
  const Term now = term();
  return !*now.overtaken && clock_.uptime() < now.ends;
}

Round::Work Lease::fence() const {
  const Term now = term();
  return make_fence(now.epoch, replicas_.key(), now.overtaken);
}

// Returns the highest epoch that was claimed.
Epoch Lease::check_vacancy(const Listing& listing, bool by_force) {
  for (const auto& [name, holders] : std::views::reverse(listing.holders)) {
    if (epoch_in(name) == Epoch::kNone) continue;
    Announcement last;
    try {
      last = from_wire<Announcement>(replicas_.get({.name = name, .sources = holders}).plain);
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      continue;
    }
    const std::int64_t seconds_left = last.ends_seconds - clock_.calendar().seconds;
    if (!by_force && seconds_left > 0 && last.holder.state_id != claimant_.holder.state_id &&
        !claimant_.has_died(last.holder)) {
      fail(Fault::kFailed,
           "the volume is being written by {}, whose lease has {} s to run; unmount it there, "
           "mount with -o ro, or if that machine is gone for good use --break-lease",
           last.holder.host, seconds_left);
    }
    return epoch_in(name);
  }
  return Epoch::kNone;
}

std::vector<Member*> Lease::announce(const Term& term, Duration length) {
  const std::int64_t seconds = std::chrono::ceil<std::chrono::seconds>(length).count();
  const Announcement announcement{claimant_.holder,
                                  seconds == 0 ? 0 : clock_.calendar().seconds + seconds};
  const ObjectName name = lease_name(term.epoch, term.renewal);
  return replicas_.put(name, replicas_.seal(name, to_wire(announcement)),
                       make_fence(term.epoch, replicas_.key(), term.overtaken), kGrace);
}

std::vector<Member*> Lease::claim(Epoch after, bool by_force) {
  const Listing listing = replicas_.list(kLeaseFolder);
  replicas_.require_quorum(listing.answered);
  const Epoch last = std::max({after, epoch(), check_vacancy(listing, by_force)});
  Term claimed{
      .epoch = Epoch{draw_successor(static_cast<std::uint64_t>(last), replicas_.runtime().random)}};
  const Uptime start = clock_.uptime();
  {
    const std::scoped_lock lock(mutex_);
    term_ = claimed;  // lapsed as yet, but `release` can withdraw it
  }
  std::vector<Member*> witnesses = announce(claimed, kTerm);
  {
    const std::scoped_lock lock(mutex_);
    term_.ends = start + kTerm;
  }
  remove_outdated(claimed);
  return witnesses;
}

void Lease::renew_if_due() {
  const Uptime start = clock_.uptime();
  std::unique_lock lock(mutex_);
  if (*term_.overtaken || start >= term_.ends || start < term_.ends - kTerm * 2 / 3) return;
  ++term_.renewal;
  const Term renewed = term_;
  lock.unlock();

  announce(renewed, kTerm);
  lock.lock();
  if (term_.epoch == renewed.epoch && clock_.uptime() < term_.ends) term_.ends = start + kTerm;
  lock.unlock();
  remove_outdated(renewed);
}

void Lease::release() {
  std::unique_lock lock(mutex_);
  if (term_.epoch == Epoch::kNone || *term_.overtaken) return;
  ++term_.renewal;
  term_.ends = {};
  const Term released = term_;
  lock.unlock();
  try {
    announce(released, {});
  } catch (const Error& error) {
    log::debug("the lease is left to lapse: {}", error.what());
  }
}

// The claim itself stays for the epoch's life, so a fence never meets a gap between two renewals.
// Older epochs go only from members that show this one, for the same reason.
void Lease::remove_outdated(const Term& term) {
  Listing listing = replicas_.list(kLeaseFolder);
  const ObjectName newest = lease_name(term.epoch, term.renewal);
  const std::vector<Member*> current = listing.holders[newest];
  std::map<ObjectName, std::vector<Member*>> outdated;
  for (auto& [name, holders] : listing.holders) {
    if (epoch_in(name) == Epoch::kNone || name >= newest || name == lease_name(term.epoch, 0)) {
      continue;
    }
    std::erase_if(holders,
                  [&](Member* holder) { return std::ranges::count(current, holder) == 0; });
    outdated[name] = holders;
  }
  replicas_.remove(outdated);
}

}  // namespace strewfs

#include "log/lease.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "pool/numbered_names.h"
#include "pool/survey.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxLeaseBytes = 4 * kKiB;
constexpr Duration kLeaseWatchInterval = std::chrono::seconds(1);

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

// The highest authentic lease object, with its name.
std::optional<std::pair<ObjectName, Announcement>> read_newest_lease(Replicas& replicas) {
  const Listing listing = replicas.list(kLeaseFolder);
  replicas.require_quorum(listing.answered);
  for (const auto& [name, holders] : std::views::reverse(listing.holders)) {
    if (epoch_in(name) == Epoch::kNone) continue;
    try {
      const std::string plain = replicas.get({.name = name, .sources = holders}).plain;
      return std::pair(name, from_wire<Announcement>(plain));
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
    }
  }
  return std::nullopt;
}

[[noreturn]] void refuse_running_lease(const Holder& holder, std::int64_t seconds_left) {
  fail(Fault::kFailed,
       "the volume is being written by {}, whose lease has {} s to run; unmount it there or mount "
       "with -o ro, or if that machine is gone for good, wait that long or use --break-lease",
       printable(holder.host), seconds_left);
}

[[noreturn]] void refuse_renewed_lease(const Holder& holder) {
  fail(Fault::kFailed,
       "the volume is being written by {}, which has just renewed its lease; unmount it there, or "
       "mount with -o ro",
       printable(holder.host));
}

// Whether every claim above `own` lacks a quorum, whatever the silent members hold. Its maker has
// then failed or is yet to succeed, and in neither case writes.
bool are_later_claims_void(Replicas& replicas, Epoch own) {
  const Listing listing = replicas.list(kLeaseFolder);
  const Membership membership = replicas.membership();
  const std::size_t silent =
      membership.members.size() - std::min(membership.members.size(), listing.answered.size());
  for (const auto& [name, holders] : listing.holders) {
    if (epoch_in(name) <= own) continue;
    if (name != lease_name(epoch_in(name), 0)) return false;
    std::size_t copies = silent;
    for (Member* holder : holders) {
      try {
        replicas.get({.name = name, .sources = {holder}});
        ++copies;
      } catch (const Error& error) {
        if (error.fault() != Fault::kCorrupt) ++copies;  // a torn copy is listed like a whole one
      }
    }
    if (copies >= membership.quorum) return false;
  }
  return true;
}

RequestGroup::Work make_fence(Epoch epoch, const Key& key,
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
  const Lock lock(mutex_);
  return term_;
}

Epoch Lease::epoch() const {
  return term().epoch;
}

bool Lease::holds() const {
  const Term now = term();
  return !*now.overtaken && clock_.uptime() < now.ends;
}

RequestGroup::Work Lease::fence() const {
  const Term now = term();
  return make_fence(now.epoch, replicas_.key(), now.overtaken);
}

// Returns the highest epoch that was claimed. The calendar can spare a claimant the watch by
// refusing it, for one term at most, but never lets it in.
Epoch Lease::await_vacancy(Entry entry) {
  constexpr std::int64_t kTermSeconds = kTerm / std::chrono::seconds(1);
  for (bool is_first_look = true;; is_first_look = false) {
    const Instant start = clock_.now();
    const auto newest = read_newest_lease(replicas_);
    if (!newest) return Epoch::kNone;
    const auto& [name, last] = *newest;
    if (entry == Entry::kForce || last.ends_seconds == 0 ||
        last.holder.state_id == claimant_.holder.state_id || claimant_.has_died(last.holder)) {
      return epoch_in(name);
    }
    if (entry == Entry::kTry && epoch() != Epoch::kNone && epoch_in(name) > epoch() &&
        are_later_claims_void(replicas_, epoch())) {
      return epoch_in(name);
    }
    // A name may also give way to a lower one, when another backend answers.
    if (name > watch_.name) {
      if (!is_first_look) refuse_renewed_lease(last.holder);
      watch_ = {name, clock_.now()};
    }
    const Duration watched = start - watch_.since;
    if (watched >= kTerm) return epoch_in(watch_.name);
    if (entry == Entry::kTry) {
      refuse_running_lease(last.holder, kTermSeconds - (watched / std::chrono::seconds(1)));
    }
    if (is_first_look) {
      const std::int64_t seconds_left = last.ends_seconds - clock_.calendar().seconds;
      if (seconds_left > 0 && seconds_left <= kTermSeconds) {
        refuse_running_lease(last.holder, seconds_left);
      }
      log::warning("{} has not released its lease; watching for up to {} s whether it still writes",
                   printable(last.holder.host), kTermSeconds);
    }
    clock_.sleep_for(kLeaseWatchInterval);
  }
}

std::vector<Member*> Lease::announce(const Term& term, Duration length) {
  const std::int64_t seconds = std::chrono::ceil<std::chrono::seconds>(length).count();
  const Announcement announcement{claimant_.holder,
                                  seconds == 0 ? 0 : clock_.calendar().seconds + seconds};
  const ObjectName name = lease_name(term.epoch, term.renewal);
  return replicas_.put(name, replicas_.seal(name, to_wire(announcement)),
                       make_fence(term.epoch, replicas_.key(), term.overtaken), kGrace);
}

std::vector<Member*> Lease::claim(Epoch after, Entry entry) {
  const Epoch last = std::max({after, epoch(), await_vacancy(entry)});
  Term claimed{
      .epoch = Epoch{draw_successor(static_cast<std::uint64_t>(last), replicas_.runtime().random)}};
  const Uptime start = clock_.uptime();
  {
    const Lock lock(mutex_);
    term_ = claimed;  // lapsed as yet, but `release` can withdraw it
  }
  std::vector<Member*> witnesses = announce(claimed, kTerm);
  {
    const Lock lock(mutex_);
    term_.ends = start + kTerm;
  }
  remove_outdated(claimed);
  try {
    replicas_.require_quorum(replicas_.online());
  } catch (const Error& error) {
    fail(error.fault(),
         "the backends took the new lease, but failed to delete the old one; let strewfs delete "
         "what is in their lease folder: {}",
         error.what());
  }
  return witnesses;
}

void Lease::renew_if_due() {
  const Uptime start = clock_.uptime();
  Lock lock(mutex_);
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
  Lock lock(mutex_);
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

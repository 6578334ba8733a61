#include "log/replicas.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "crypto/gcm.h"
#include "keys/unlock.h"
#include "log/reserve_size.h"
#include "log/segment.h"
#include "pool/backend_health.h"
#include "pool/survey.h"

namespace strewfs {
namespace {

// A member that falls further behind is passed by, and catches up later.
constexpr std::size_t kMaxBacklog = 16;
constexpr std::size_t kRemovalsPerCall = 16;
// Slices are fetched in whole steps of this size, so that a backend learns no exact size. Objects
// are padded to a multiple of it.
constexpr std::uint64_t kSliceStepBytes = 128;

// The search for one authentic copy.
struct Search {
  std::vector<Member*> untried;  // the best last
  std::optional<Replicas::Fetched> found;
  std::vector<std::string> problems;
  Fault fault = Fault::kCorrupt;
  std::optional<std::uint64_t> unknown_key;  // that a copy has named
};

// What one member's copy came to.
struct FetchedCopy {
  Replicas::Fetched fetched;
  std::optional<std::uint64_t> unknown_key;
};

// Returns the bytes from the first slice's start to the last one's end.
std::string fetch_slices(const Replicas::Wanted& wanted, const Keyring& ring,
                         const CommitSigner& signer, Backend& backend, Call& call) {
  const std::uint64_t start = wanted.slices.front().offset;
  const std::uint64_t end = wanted.slices.back().end();
  if (end <= start || end > 2 * kMaxSegmentBytes) fail(Fault::kCorrupt, "its index is damaged");
  const std::uint64_t from = (kEnvelopeSaltBytes + start) / kSliceStepBytes * kSliceStepBytes;
  Bytes stored(round_up(kEnvelopeSaltBytes + end, kSliceStepBytes) - from);
  backend.get(wanted.name, from, stored, call);
  std::string plain = ring.decrypt_within(
      wanted.salt, start, as_text(stored).substr(kEnvelopeSaltBytes + start - from, end - start));
  for (const Slice& slice : wanted.slices) {
    if (slice.offset < start || slice.end() > end ||
        signer.hash(std::string_view(plain).substr(slice.offset - start, slice.size)) !=
            slice.digest) {
      fail(Fault::kCorrupt, "its copy is damaged");
    }
  }
  return plain;
}

RequestGroup::Work fetch_into(const std::shared_ptr<FetchedCopy>& out,
                              const Replicas::Wanted& wanted, std::shared_ptr<const Keyring> ring,
                              const CommitSigner& signer) {
  if (!wanted.slices.empty()) {
    return [out, wanted, ring, signer](Backend& backend, Call& call) {
      out->fetched.plain = fetch_slices(wanted, *ring, signer, backend, call);
    };
  }
  return [out, name = wanted.name, digest = wanted.digest, ring, signer](Backend& backend,
                                                                         Call& call) {
    std::string sealed = backend.get_all(name, 2 * kMaxSegmentBytes, call);
    if (!signer.accepts(name, sealed)) fail(Fault::kCorrupt, "its copy lacks a valid signature");
    std::optional<std::string> plain;
    if (!digest || *digest == signer.digest_of(name, sealed)) {
      out->unknown_key = ring->unknown_key_of(sealed);
      plain = ring->open(name, signer.envelope_of(name, sealed));
    }
    if (!plain) fail(Fault::kCorrupt, "its copy is damaged");
    out->fetched = {std::make_shared<const std::string>(std::move(sealed)), std::move(*plain)};
  };
}

// What a member shows of a key that a copy of an object has named, and that the ring lacks.
enum class KeyEvidence : std::uint8_t {
  kNone,
  kInUse,      // its own copy names such a key, or one of its markers does
  kDisproved,  // its own copy opens, and all copies have the same bytes
};

KeyEvidence find_key_evidence(const VolumeKeys& keys, const ObjectName& name, std::uint64_t number,
                              Backend& backend, Call& call) {
  try {
    const std::string copy = backend.get_all(name, 2 * kMaxSegmentBytes, call);
    if (keys.ring->unknown_key_of(copy)) return KeyEvidence::kInUse;
    if (keys.ring->open(name, CommitSigner(keys).envelope_of(name, copy))) {
      return KeyEvidence::kDisproved;
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::kNotFound && error.fault() != Fault::kCorrupt) throw;
  }
  const auto is_under_unknown_key = [&](const Marker& marker) {
    return marker.generation.volume == keys.id && marker.generation.key_number == number;
  };
  return std::ranges::any_of(read_markers(backend, call).markers, is_under_unknown_key)
             ? KeyEvidence::kInUse
             : KeyEvidence::kNone;
}

}  // namespace

Replicas::Replicas(const Members& members, const Runtime& runtime, const VolumeKeys& keys)
    : members_(members), runtime_(runtime), keys_(keys), signer_(keys) {}

void Replicas::set_membership(Membership membership) {
  {
    const Lock lock(mutex_);
    membership_ = std::move(membership);
  }
  mark_leavers();
}

void Replicas::withdraw(MemberId id) {
  withdrawn_ = id;
  mark_leavers();
}

bool Replicas::is_leaving(MemberId id) const {
  return id != MemberId::kNone && (id == withdrawn_ || has_left(id));
}

void Replicas::mark_if_leaving(Member& member, MemberId id) const {
  const MemberId successor = membership().successor_of(id);
  member.set_successor(successor != id ? successor : MemberId::kNone);
  member.health().set_leaving(is_leaving(id));
}

void Replicas::mark_leavers() {
  members_.note_volume_size(std::ranges::count_if(
      membership().staying(), [&](const MemberRecord& record) { return record.id != withdrawn_; }));
  for (const auto& member : members_) mark_if_leaving(*member, member->id());
}

Membership Replicas::membership() const {
  const Lock lock(mutex_);
  return membership_;
}

bool Replicas::has_left(MemberId id) const {
  const Lock lock(mutex_);
  return membership_.find_former(id) != nullptr;
}

std::vector<Member*> Replicas::online() const {
  const Lock lock(mutex_);
  std::vector<Member*> online;
  for (const auto& member : members_) {
    const bool is_member = membership_.members.empty() || membership_.contains(member->id());
    if (is_member && member->online()) online.push_back(member.get());
  }
  return online;
}

// One that has not shown its marker yet is known by its name. Null if the config lacks it.
const Member* Replicas::backend_of(const MemberRecord& record) const {
  if (const Member* member = find_member(members_, record.id)) return member;
  for (const auto& member : members_) {
    if (member->id() == MemberId::kNone && member->name() == record.name) return member.get();
  }
  return nullptr;
}

std::vector<std::uint64_t> Replicas::providers_of(const std::vector<MemberRecord>& records) const {
  std::vector<std::uint64_t> providers;
  for (const MemberRecord& record : records) {
    const Member* member = backend_of(record);
    providers.push_back(member != nullptr ? member->provider() : providers.size());
  }
  return providers;
}

std::optional<int> Replicas::largest_parity() const {
  const Lock lock(mutex_);
  return largest_parity_;
}

void Replicas::set_largest_parity(int parity) {
  const Lock lock(mutex_);
  largest_parity_ = parity;
}

// This only ever adds to what a quorum needs, so two still meet whatever their configs say.
std::size_t Replicas::providers_for_quorum() const {
  std::set<std::uint64_t> providers;
  for (const MemberRecord& record : membership_.members) {
    // One that the config leaves out may be at a provider of its own.
    const Member* member = backend_of(record);
    providers.insert(member != nullptr ? member->provider() : providers.size());
  }
  return std::min<std::size_t>({providers.size(), membership_.quorum,
                                static_cast<std::size_t>(largest_parity_.value_or(1)) + 1});
}

bool Replicas::is_quorum(const std::vector<Member*>& members) const {
  const Lock lock(mutex_);
  if (membership_.members.empty()) return 2 * members.size() > members_.size();
  std::size_t count = 0;
  std::set<std::uint64_t> providers;
  for (const Member* member : members) {
    if (!membership_.contains(member->id())) continue;
    ++count;
    providers.insert(member->provider());
  }
  return count >= membership_.quorum && providers.size() >= providers_for_quorum();
}

bool Replicas::is_everyone(const std::vector<Member*>& members) const {
  return std::ranges::all_of(membership().members, [&](const MemberRecord& record) {
    return std::ranges::count(members, record.id, &Member::id) > 0;
  });
}

void Replicas::require_quorum(const std::vector<Member*>& members,
                              const std::vector<RequestGroup::Outcome>& failures) const {
  if (is_quorum(members)) return;
  Fault fault = Fault::kUnavailable;
  std::vector<std::string> problems;
  for (const auto& member : members_) {
    if (std::ranges::count(members, member.get()) > 0) continue;
    const auto failure = std::ranges::find(failures, member.get(), &RequestGroup::Outcome::member);
    const std::optional<Error> error = failure != failures.end() ? failure->error : std::nullopt;
    if (error && error->fault() == Fault::kFull) fault = Fault::kFull;
    const std::string problem = member->report().problem;
    problems.push_back(error ? error->what()
                             : member->name() + ": " + (problem.empty() ? "no answer" : problem));
  }
  const Membership wanted = membership();
  if (problems.empty()) problems.emplace_back("the config leaves the others out");
  if (wanted.members.empty()) {
    fail(fault, "no quorum: too few backends answer ({})", join(problems, "; "));
  }
  if (members.size() >= wanted.quorum) {
    const Lock lock(mutex_);
    fail(fault, "no quorum: a commit needs {} at {}, and those that answer are at fewer ({})",
         count_of(wanted.quorum, "backend"), count_of(providers_for_quorum(), "provider"),
         join(problems, "; "));
  }
  fail(fault, "no quorum: a commit needs {} of the volume's {}, and has {} ({})", wanted.quorum,
       count_of(wanted.members.size(), "backend"), members.size(), join(problems, "; "));
}

SealedObject Replicas::seal(const ObjectName& name, std::string_view plain,
                            std::optional<std::uint32_t> key_number) const {
  return std::make_shared<const std::string>(
      signer_.sign(name, keys_.ring->seal(name, plain, runtime_.random, key_number)));
}

void Replicas::put_key_in_force(std::uint32_t number, CommitId since) {
  {
    const Lock lock(mutex_);
    if (!keys_.ring->put_in_force(number)) return;
    key_since_ = since;
  }
  key_source_.on_new_key_in_force();
}

CommitId Replicas::key_since() const {
  const Lock lock(mutex_);
  return key_since_;
}

void Replicas::ban_writing(const Error& reason) {
  const Lock lock(mutex_);
  ban_ = reason;
}

std::optional<Error> Replicas::writing_ban() const {
  const Lock lock(mutex_);
  return ban_ ? ban_ : keys_.ring->writing_ban();
}

void Replicas::require_no_ban() const {
  if (const std::optional<Error> ban = writing_ban()) throw Error(*ban);
}

bool Replicas::is_far_behind(const Member& member) {
  const Lock lock(mutex_);
  auto& tokens = backlog_[&member];
  std::erase_if(tokens, [](const auto& token) { return token.expired(); });
  return tokens.size() >= kMaxBacklog;
}

// One object on its way to a quorum.
class Replicas::Put {
 public:
  Put(Replicas& replicas, ObjectName name, SealedObject object, RequestGroup::Work confirm)
      : replicas_(replicas),
        name_(std::move(name)),
        object_(std::move(object)),
        confirm_(std::move(confirm)),
        requests_(replicas.runtime_.clock) {
    replicas.require_no_ban();
    for (Member* member : candidates()) {
      if (replicas.is_far_behind(*member)) {
        behind_.push_back(member);
      } else {
        start(*member);
      }
    }
  }

  std::vector<Member*> finish(Duration grace) {
    std::vector<Member*> holders;
    std::vector<RequestGroup::Outcome> failures;
    for (Instant deadline = Instant::max();;) {
      std::optional<RequestGroup::Outcome> outcome = requests_.next(deadline);
      if (!outcome && (behind_.empty() || replicas_.is_quorum(holders))) break;
      if (!outcome) {  // the quorum needs the slow after all
        for (Member* member : std::exchange(behind_, {})) start(*member);
      } else if (outcome->error) {
        failures.push_back(std::move(*outcome));
      } else {
        holders.push_back(outcome->member);
        if (!replicas_.is_quorum(holders)) continue;
        deadline = std::min(deadline, replicas_.runtime_.clock.now() + grace);
      }
    }
    if (!behind_.empty() || !failures.empty()) replicas_.skipped_ = true;
    replicas_.require_quorum(holders, failures);
    return holders;
  }

 private:
  std::vector<Member*> candidates() {
    std::vector<Member*> members = replicas_.online();
    const auto is_barred = [](const Member* member) { return !member->takes_commits(); };
    std::erase_if(members, is_barred);
    if (!replicas_.is_quorum(members)) {
      for (Member* member : replicas_.online()) member->health().writes().note_in_the_way();
      members = replicas_.online();
      std::erase_if(members, is_barred);
    }
    replicas_.require_quorum(members);
    return members;
  }

  void start(Member& member) {
    const auto token = std::make_shared<Done>();
    {
      const Lock lock(replicas_.mutex_);
      replicas_.backlog_[&member].emplace_back(token);
    }
    requests_.start(member, [name = name_, object = object_, confirm = confirm_, token](
                                Backend& backend, Call& call) {
      put_even_if_full(backend, name, as_bytes(*object), call);
      if (confirm) confirm(backend, call);
    });
  }

  Replicas& replicas_;
  const ObjectName name_;
  const SealedObject object_;
  const RequestGroup::Work confirm_;
  RequestGroup requests_;
  std::vector<Member*> behind_;
};

std::vector<Member*> Replicas::put(const ObjectName& name, const SealedObject& object,
                                   const RequestGroup::Work& confirm, Duration grace) {
  return Put(*this, name, object, confirm).finish(grace);
}

void Replicas::put_all(const std::vector<std::pair<ObjectName, SealedObject>>& objects) {
  std::deque<Put> puts;
  for (const auto& [name, object] : objects) puts.emplace_back(*this, name, object, nullptr);
  for (Put& put : puts) put.finish({});
}

std::vector<Member*> Replicas::copy(const ObjectName& name, const SealedObject& object,
                                    const std::vector<Member*>& members) {
  require_no_ban();
  return survey<Done>(runtime_.clock, members,
                      [name, object](Backend& backend, Call& call) {
                        put_even_if_full(backend, name, as_bytes(*object), call);
                        return Done();
                      })
      .answered();
}

void Replicas::settle(Duration timeout) {
  Lock lock(mutex_);
  const auto running = backlog_;
  lock.unlock();
  const Instant deadline = runtime_.clock.now() + timeout;
  for (const auto& [member, tokens] : running) {
    for (const std::weak_ptr<Done>& token : tokens) {
      while (!token.expired() && member->online() && runtime_.clock.now() < deadline) {
        runtime_.clock.sleep_for(std::chrono::milliseconds(1));
      }
    }
  }
}

std::vector<Member*> Replicas::sources_by_speed() const {
  std::vector<std::tuple<bool, Duration, std::size_t>> ranks;
  const Members::List members = members_.list();
  for (std::size_t i = 0; i < members.size(); ++i) {
    const MemberReport report = members[i]->report();
    if (members[i]->id() != MemberId::kNone) ranks.emplace_back(!report.online, report.latency, i);
  }
  std::ranges::sort(ranks);
  std::vector<Member*> sources;
  sources.reserve(ranks.size());
  for (const auto& rank : ranks) sources.push_back(members[std::get<2>(rank)].get());
  return sources;
}

// True if the ring has key `number` now, and false if the copies that name it are merely damaged.
// Nothing vouches for that number, and one backend must not be able to stop the volume with it. But
// a key's markers reach a quorum before it is used, so it is not in use if too few members are left
// to make one.
bool Replicas::learn_or_rule_out_key(const ObjectName& name, std::uint64_t number) {
  const bool lacks_shares = !keys_.ring->has(number) && key_source_.look_for(number);
  if (keys_.ring->has(number)) return true;
  const auto ask = [keys = keys_, name, number](Backend& backend, Call& call) {
    return find_key_evidence(keys, name, number, backend, call);
  };
  const auto asked = survey<KeyEvidence>(runtime_.clock, online(), ask);
  if (keys_.ring->has(number)) return true;  // another thread has learnt it
  std::vector<Member*> witnesses;
  for (const auto& [member, evidence] : asked.answers) {
    if (evidence == KeyEvidence::kDisproved) return false;
    if (evidence == KeyEvidence::kInUse) witnesses.push_back(member);
  }
  if (is_quorum(witnesses) && !lacks_shares) keys_.ring->at(number);  // throws, and bans writing

  const Membership known = membership();
  const std::size_t count = known.members.empty() ? members_.size() : known.members.size();
  const std::size_t quorum = known.members.empty() ? (count / 2) + 1 : known.quorum;
  const std::size_t deniers = asked.answers.size() - witnesses.size();
  if (count < quorum + deniers) return false;

  // A member that has only that key's markers may be offline for this very reason.
  std::vector<Member*> others = sources_by_speed();
  for (const auto& answer : asked.answers) std::erase(others, answer.member);
  for (const auto& [member, evidence] : survey<KeyEvidence>(runtime_.clock, others, ask).answers) {
    if (evidence == KeyEvidence::kInUse) witnesses.push_back(member);
  }
  if (is_quorum(witnesses) && !lacks_shares) keys_.ring->at(number);

  fail(Fault::kUnavailable,
       "{} names key number {}, which the volume headers did not give, and too few backends answer "
       "to tell whether the volume has a new key; if its passphrase was changed, give the new one, "
       "and else bring the others online",
       name, number);
}

std::vector<Replicas::Fetched> Replicas::get(const std::vector<Wanted>& wanted) {
  RequestGroup requests(runtime_.clock);
  std::vector<Search> searches(wanted.size());
  std::vector<std::pair<std::size_t, std::shared_ptr<FetchedCopy>>> tries;
  const auto try_next = [&](std::size_t i) {
    Search& search = searches[i];
    if (search.found || search.untried.empty()) return;
    tries.emplace_back(i, std::make_shared<FetchedCopy>());
    requests.start(*search.untried.back(),
                   fetch_into(tries.back().second, wanted[i], keys_.ring, signer_));
    search.untried.pop_back();
  };
  const std::vector<Member*> anyone = sources_by_speed();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const std::vector<Member*>& sources = wanted[i].sources.empty() ? anyone : wanted[i].sources;
    searches[i].untried.assign(sources.rbegin(), sources.rend());
    try_next(i);
  }

  for (std::size_t missing = wanted.size(); missing > 0 && requests.running() > 0;) {
    const std::optional<RequestGroup::Outcome> outcome =
        requests.next(runtime_.clock.now() + kGrace);
    if (!outcome) {  // late: ask others as well
      for (std::size_t i = 0; i < wanted.size(); ++i) try_next(i);
      continue;
    }
    const auto [i, copy] = tries[outcome->index];
    if (outcome->error) {
      const Fault fault = outcome->error->fault();
      if (fault != Fault::kNotFound && fault != Fault::kCorrupt)
        searches[i].fault = Fault::kUnavailable;
      if (fault == Fault::kCorrupt && copy->unknown_key)
        searches[i].unknown_key = copy->unknown_key;
      searches[i].problems.emplace_back(outcome->error->what());
      try_next(i);
    } else if (!searches[i].found) {
      searches[i].found = std::move(copy->fetched);
      --missing;
    }
  }
  requests.cancel();

  std::vector<Fetched> results;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    Search& search = searches[i];
    if (!search.found && search.unknown_key &&
        learn_or_rule_out_key(wanted[i].name, *search.unknown_key)) {
      search.found = get(wanted[i]);
    }
    if (!search.found) {
      fail(search.fault, "no backend has a good copy of {} ({})", wanted[i].name,
           join(search.problems, "; "));
    }
    results.push_back(std::move(*search.found));
  }
  return results;
}

Listing Replicas::list(std::string_view folder) {
  const auto asked = survey<std::vector<ObjectInfo>>(
      runtime_.clock, online(),
      [name = std::string(folder)](Backend& backend, Call& call) {
        return backend.list(name, call);
      },
      [&](const auto& so_far) { return is_quorum(so_far.answered()); });
  Listing listing{.answered = asked.answered()};
  for (const auto& [member, objects] : asked.answers) {
    for (const ObjectInfo& object : objects) {
      std::vector<Member*>& holders = listing.holders[object.name];
      if (holders.empty() || holders.back() != member) holders.push_back(member);
    }
  }
  return listing;
}

void Replicas::remove(const std::map<ObjectName, std::vector<Member*>>& holders) {
  require_no_ban();
  RequestGroup requests(runtime_.clock);
  for (Member* member : online()) {
    std::vector<ObjectName> batch;
    const auto flush = [&] {
      requests.start(*member, [names = std::exchange(batch, {})](Backend& backend, Call& call) {
        for (const ObjectName& name : names) {
          try {
            backend.remove(name, call);
          } catch (const Error& error) {
            if (error.fault() != Fault::kFailed) throw;
            log::debug("{}", error.what());  // this object alone is locked
          }
          call.note_progress();
        }
      });
    };
    for (const auto& [name, members] : holders) {
      if (std::ranges::count(members, member) > 0) batch.push_back(name);
      if (batch.size() == kRemovalsPerCall) flush();
    }
    if (!batch.empty()) flush();
  }
  while (requests.next(runtime_.clock.now() + kGrace)) {
  }
}

}  // namespace strewfs

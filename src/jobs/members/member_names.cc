#include "jobs/members/member_names.h"

#include <algorithm>
#include <functional>
#include <set>

#include "backends/open.h"

namespace strewfs {
namespace {

// Pairs members' records with the config's backends, each at most once.
class Naming {
 public:
  using Test = std::function<bool(const MemberRecord&, const BackendConfig&)>;

  explicit Naming(const Config& config) {
    for (const BackendConfig& backend : config.backends) backends_.push_back(&backend);
  }

  void add(MemberRecord& record) { records_.push_back(&record); }

  // Returns the pairs that it has made.
  std::vector<std::pair<MemberRecord*, const BackendConfig*>> pair_up(const Test& belong_together) {
    std::vector<std::pair<MemberRecord*, const BackendConfig*>> pairs;
    for (MemberRecord* record : std::vector(records_)) {
      const auto backend = std::ranges::find_if(
          backends_, [&](const BackendConfig* other) { return belong_together(*record, *other); });
      if (backend == backends_.end()) continue;
      pairs.emplace_back(record, *backend);
      record->name = (*backend)->name;
      taken_.insert(record->name);
      backends_.erase(backend);
      std::erase(records_, record);
    }
    return pairs;
  }

  // A member whose name has gone to another takes the one name that is left, or a made-up one.
  void finish() {
    if (records_.size() == 1 && backends_.size() == 1 && taken_.contains(records_.front()->name)) {
      records_.front()->name = backends_.front()->name;
      return;
    }
    for (const BackendConfig* backend : backends_) taken_.insert(backend->name);
    for (MemberRecord* record : records_) {
      while (!taken_.insert(record->name).second) record->name += "-old";
    }
  }

 private:
  std::vector<MemberRecord*> records_;  // these two: not paired yet
  std::vector<const BackendConfig*> backends_;
  std::set<std::string> taken_;
};

bool same_name(const MemberRecord& record, const BackendConfig& backend) {
  return record.name == backend.name;
}

bool same_place(const MemberRecord& record, const BackendConfig& backend) {
  return record.is_at(hash_place(backend));
}

// A config that lists a member under another name, and a new place under its own, is ready for
// `backend replace`. That command finds the member by the name that it had.
void keep_names_for_successors(Membership& named, const Membership& before, const Config& config) {
  for (std::size_t i = 0; i < named.members.size(); ++i) {
    const std::string& name = before.members[i].name;
    const auto is_vacant = [&](const Membership::Former& former) {
      return former.is_open() && former.record.name == name;
    };
    if (std::ranges::count(config.backends, name, &BackendConfig::name) > 0 &&
        std::ranges::count(named.members, name, &MemberRecord::name) == 0 &&
        std::ranges::none_of(named.former, is_vacant)) {
      named.members[i].name = name;
    }
  }
}

}  // namespace

// Volumes of every format store these hashes, so they must never change.
std::uint64_t hash_place(const BackendConfig& backend) {
  const Digest digest = sha256(as_bytes(describe(backend.options)));
  std::uint64_t hash = 0;
  for (const std::uint8_t byte : ByteView(digest).first(sizeof hash)) hash = hash << 8 | byte;
  return hash;
}

Membership name_members(Membership membership, const Config& config, const Members& members) {
  const Membership before = membership;
  Naming naming(config);
  for (MemberRecord& record : membership.members) {
    if (membership.find_former(record.id) == nullptr) naming.add(record);
  }
  const auto shows_marker = [&](const MemberRecord& record, const BackendConfig& backend) {
    const Member* member = find_member(members, record.id);
    return member != nullptr && member->name() == backend.name;
  };
  for (const auto& [record, backend] : naming.pair_up(shows_marker)) {
    record->move_to(hash_place(*backend));
  }
  naming.pair_up([](const MemberRecord& record, const BackendConfig& backend) {
    return same_name(record, backend) && same_place(record, backend);
  });
  naming.pair_up(same_place);
  // A vacancy goes by name alone: its old place may be listed under another, to be read from.
  for (Membership::Former& former : membership.former) {
    if (former.is_open()) naming.add(former.record);
  }
  naming.pair_up(same_name);
  naming.finish();
  if (members.size() > 0) keep_names_for_successors(membership, before, config);
  return membership;
}

}  // namespace strewfs

#include "jobs/members/successor_choice.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "jobs/members/member_names.h"
#include "volume/newcomer.h"

namespace strewfs {
namespace {

class SuccessionChoice {
 public:
  explicit SuccessionChoice(const ChangeOrder& order)
      : order_(order), config_(order.edited), membership_(order.metadata.head().membership) {
    records_ = membership_.staying();
    for (const Membership::Former& former : membership_.former) {
      if (former.is_open()) records_.push_back(former.record);
    }
  }

  Succession choose() {
    const BackendChange& change = order_.change;
    if (change.kind == BackendChange::Kind::kAdd)
      return {change.name, &require_listed(change.name)};
    for (const BackendConfig& backend : config_.backends) {
      if (!is_member(backend.name)) examine_stranger(backend);
    }
    if (!change.successor.empty()) return {change.name, &require_listed(change.successor), found_};
    if (!is_member(change.name)) return choose_for_non_member(change.name);
    const BackendConfig* listed = find_listed(change.name);
    if (listed != nullptr && (new_places_.empty() || !stays_put(*listed))) {
      return {change.name, listed, found_};
    }
    return {change.name, &the_new_place(), found_};
  }

 private:
  bool is_member(const std::string& name) const {
    return std::ranges::count(records_, name, &MemberRecord::name) > 0;
  }

  const BackendConfig* find_listed(const std::string& name) const {
    const auto listed = std::ranges::find(config_.backends, name, &BackendConfig::name);
    return listed != config_.backends.end() ? &*listed : nullptr;
  }

  const BackendConfig& require_listed(const std::string& name) const {
    if (const BackendConfig* listed = find_listed(name)) return *listed;
    fail(Fault::kUsage, "{} does not list the backend \"{}\"; edit the config first", config_.path,
         printable(name));
  }

  // Whether `backend` is where its member is online, and that member has no work left to take over.
  bool stays_put(const BackendConfig& backend) const {
    const MemberRecord& record = *std::ranges::find(records_, backend.name, &MemberRecord::name);
    const Member* member = find_member(order_.metadata.members(), record.id);
    const auto is_unfinished = [&](const Membership::Former& former) {
      return !former.is_cleared && membership_.successor_of(former.record.id) == record.id;
    };
    return record.is_at(hash_place(backend)) && member != nullptr && member->online() &&
           std::ranges::none_of(membership_.former, is_unfinished);
  }

  // A backend with no record of its name is a member under another name, or a new place.
  void examine_stranger(const BackendConfig& backend) {
    const std::shared_ptr<Member> stranger = order_.pool.connect(backend);
    MemberId id = MemberId::kNone;
    try {
      id = examine_place(order_.metadata.volume(), *stranger, false);
    } catch (const Error& error) {
      log::debug("{}", error.what());  // it is said again if that place is chosen
    }
    const Member* known = find_member(order_.metadata.members(), id);
    if (membership_.counts_on(id) && (known == nullptr || !known->online())) {
      order_.metadata.replicas().mark_if_leaving(*stranger, id);
      stranger->set_online(id);
      found_.push_back(stranger);
    }
    shown_.push_back(id);
    const auto is_old_place = [&](const Membership::Former& former) {
      return !former.is_cleared && former.record.is_at(hash_place(backend));
    };
    const auto is_member = [&](const MemberRecord& record) {
      return record.is_at(hash_place(backend));
    };
    if (!membership_.contains(id) && membership_.find_former(id) == nullptr &&
        std::ranges::none_of(membership_.former, is_old_place) &&
        std::ranges::none_of(records_, is_member)) {
      new_places_.push_back(&backend);
    }
  }

  const BackendConfig& the_new_place() const {
    if (new_places_.size() == 1) return *new_places_.front();
    const std::string name = printable(order_.change.name);
    if (new_places_.empty()) {
      fail(Fault::kUsage, "{} lists no new place for the backend \"{}\"; edit the config first",
           config_.path, name);
    }
    fail(Fault::kUsage, "{} lists {}; say which one takes over from {} with --with NAME",
         config_.path, count_of(new_places_.size(), "new place"), name);
  }

  // `name` is that of a member whose successor has joined under another name, or of a new place.
  Succession choose_for_non_member(const std::string& name) const {
    for (const Membership::Former& former : std::views::reverse(membership_.former)) {
      const auto heir = std::ranges::find(records_, membership_.successor_of(former.record.id),
                                          &MemberRecord::id);
      const bool is_new = std::ranges::count(new_places_, name, &BackendConfig::name) > 0;
      if (former.record.name == name && heir != records_.end() && !is_new) {
        return {name, &require_listed(heir->name), found_};
      }
    }
    const BackendConfig& place = require_listed(name);
    std::vector<std::string> unlisted;
    for (const MemberRecord& record : records_) {
      if (find_listed(record.name) == nullptr && std::ranges::count(shown_, record.id) == 0) {
        unlisted.push_back(record.name);
      }
    }
    if (unlisted.size() > 1) {
      fail(Fault::kUsage,
           "{0} could take over from {1}; say which with `backend replace VOLUME OLD --with {0}`",
           name, join(unlisted, " or "));
    }
    return {unlisted.empty() ? name : unlisted.front(), &place, found_};
  }

  const ChangeOrder& order_;
  const Config& config_;
  const Membership membership_;
  std::vector<MemberRecord> records_;  // and open vacancies
  std::vector<const BackendConfig*> new_places_;
  std::vector<MemberId> shown_;  // by the backends that have no record of their name
  Members::List found_;
};

}  // namespace

Succession choose_succession(const ChangeOrder& order) {
  return SuccessionChoice(order).choose();
}

}  // namespace strewfs

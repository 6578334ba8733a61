#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/members/membership.h"
#include "volume/reshare.h"

namespace strewfs {

// The arguments of `plan_change`.
struct ChangeOrder {
  Metadata& metadata;
  StripeStore& stripes;
  const Progress& progress;
  MemberPool& pool;
  const Config& edited;
  const BackendChange& change;
};

std::unique_ptr<BackendChangePlan> plan_member_intake(const ChangeOrder& order);
std::unique_ptr<BackendChangePlan> plan_member_removal(const ChangeOrder& order);

// The steps that taking a member in and removing one have in common. A subclass plans in its
// constructor.
class MembershipChange : public BackendChangePlan {
 public:
  const BackendChangeReport& expected() const final { return report_; }
  BackendChangeReport carry_out(MetadataWriter& metadata) final;

 protected:
  // `name` is the one that the member who leaves has in the membership.
  MembershipChange(const ChangeOrder& order, std::string name);

  virtual void execute() = 0;

  // The head's, as it is once `retire_predecessor` has run.
  Membership membership() const;
  std::optional<MemberRecord> find_record(const Membership& membership) const;
  // The former members that this change clears, oldest first.
  std::vector<MemberId> vacancies(const Membership& membership,
                                  MemberId successor = MemberId::kNone) const;
  static Membership cleared_of(Membership membership, const std::vector<MemberId>& ids);
  bool is_online(MemberId id) const;

  // Throws unless nothing is lost, or the user has accepted that.
  void require_no_loss(const Evacuation::Tally& tally) const;
  // Says, before the work starts, that a member which may still work is out of this process's
  // reach. `mend` is how the user can bring it within reach.
  void warn_of_unlisted(std::string_view mend);
  void note(const std::string& line);

  // Throws kUsage if the volume may not take these policies.
  void check_policies(const PolicySet& wanted) const;
  PolicySet bind(const PolicySet& wanted, const Membership& membership);
  int secrecy_for(std::size_t member_count, const PolicySet& policies) const;
  void reshare(const Reshare& reshare);
  void note_left_out(const std::vector<std::string>& names);
  // Takes a member whose successor is admitted out of the membership, with its share of the key.
  void retire_predecessor();
  // Commits `membership`, in which `leaving` are cleared, and lets go of their backends.
  void dismiss(const std::vector<MemberId>& leaving, const Membership& membership);

  Metadata& metadata_;
  MetadataWriter* writer_ = nullptr;  // the same, once the plan is being carried out
  StripeStore& stripes_;
  const Progress& progress_;
  MemberPool& pool_;
  const Config& edited_;
  const BackendChange& change_;
  const std::string name_;
  PolicySet policies_;  // the volume's, as they stand once a newcomer is a member
  BackendChangeReport report_;
};

}  // namespace strewfs

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "jobs/members/evacuation.h"

// Members change one at a time, each change a commit of the membership, so that any quorum from
// before a change meets any from after it. Any of these can be cut short and run again.
//
// A member that still works is read until no stripe needs it, so the volume survives as many losses
// during its removal or replacement as before. member_intake.cc adds and replaces, and
// member_removal.cc removes.
namespace strewfs {

struct BackendChange {
  enum class Kind : std::uint8_t { kAdd, kRemove, kReplace };

  Kind kind = Kind::kAdd;
  std::string name;
  std::string successor;  // the new place's name in the config, if the user has said it
  bool dry_run = false;
  bool allow_weaker = false;
  bool accept_loss = false;  // goes on though some stripes cannot be read without it
  bool reencode = false;     // the new place may have seen other shares
};

struct BackendChangeReport {
  std::string name;       // that the member had before
  std::string successor;  // for an addition or a replacement: its name in the config
  std::string place;      // and its path or URL
  bool was_done_already = false;
  Evacuation::Tally moved;
  std::vector<std::string> notes;
};

// This process's connections to the backends, which a change of members adds to and drops.
class MemberPool {
 public:
  virtual ~MemberPool() = default;
  // The config that they were made from.
  virtual const Config& config() const = 0;
  // The new member starts offline, and outside the pool.
  virtual std::shared_ptr<Member> connect(const BackendConfig& backend) = 0;
  virtual void replace_members(Members::List members) = 0;
};

// A change that has passed its checks. It refers to the arguments of `plan_change`.
class BackendChangePlan {
 public:
  virtual ~BackendChangePlan() = default;
  // What carrying it out is expected to report.
  virtual const BackendChangeReport& expected() const = 0;
  // Call it once at most, in the job that made the plan.
  virtual BackendChangeReport carry_out(MetadataWriter& metadata) = 0;
};

// Throws if the change must be refused. `edited` is the config as it is after the change. Unless
// the change is a dry run, a new place is made and tried out; the volume is not touched.
std::unique_ptr<BackendChangePlan> plan_change(Metadata& metadata, StripeStore& stripes,
                                               const Progress& progress, MemberPool& pool,
                                               const Config& edited, const BackendChange& change);

// `membership` with the member `id` made a former one.
Membership without_member(Membership membership, MemberId id, int largest_parity);

// Whether stripes may count on `former`, and no backend that is online makes up for it.
bool is_missed(const Membership::Former& former, const Members& members);

// What `status` says of a former member that stripes may still count on.
std::string describe_vacancy(const Membership::Former& former, const Members& members);

}  // namespace strewfs

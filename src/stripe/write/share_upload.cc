#include "stripe/write/share_upload.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "pool/space_reserve.h"

namespace strewfs {
namespace {

constexpr Duration kLeastStragglerTimeout = std::chrono::seconds(3);
// A member is slow if its share has taken this long, and so many times as long as the others'.
constexpr Duration kLeastSlowTime = std::chrono::seconds(1);
constexpr int kSlowFactor = 4;
constexpr Duration kWatchInterval = std::chrono::milliseconds(100);

}  // namespace

void start_put(RequestGroup& requests, Member& member, ObjectName name, Buffer bytes) {
  const IoClass io_class = bytes.size() <= kSmallShareBytes ? IoClass::kSmall : IoClass::kUpload;
  requests.start(
      member,
      [name = std::move(name), bytes = std::make_shared<Buffer>(std::move(bytes))](
          Backend& backend, Call& call) { backend.put(name, bytes->view(), call); },
      io_class);
}

void start_removing_shares(const StoreOptions& options, const Stripe& stripe, IoClass io_class) {
  RequestGroup requests(options.runtime.clock);
  for (int share = 0; share < std::ssize(stripe.shares); ++share) {
    Member* member = find_member(options.members, stripe.shares[share].member);
    if (member == nullptr || !member->online()) continue;
    requests.start(
        *member,
        [name = share_name(stripe, share)](Backend& backend, Call& call) {
          backend.remove(name, call);
        },
        io_class);
  }
}

ShareUpload::ShareUpload(const StoreOptions& options, const StripeSpec& spec, const Stripe& stripe,
                         Placement placement, Reserve reserve)
    : options_(options),
      clock_(options.runtime.clock),
      spec_(spec),
      stripe_(stripe),
      placement_(std::move(placement)),
      reserve_(reserve) {}

void ShareUpload::start(RequestGroup& requests, int share, Buffer bytes) {
  ObjectName name = share_name(stripe_, share);
  if (reserve_ == Reserve::kKeep) {
    return start_put(requests, *placement_.members[share], std::move(name), std::move(bytes));
  }
  requests.start(*placement_.members[share],
                 [name = std::move(name), bytes = std::make_shared<Buffer>(std::move(bytes)),
                  seed = options_.runtime.random.draw_key()](Backend& backend, Call& call) {
                   put_into_reserve(backend, name, bytes->view(), seed, call);
                 });
}

bool ShareUpload::run(std::vector<Buffer> shares, Refusals& refusals,
                      const std::atomic<bool>& closing) {
  RequestGroup requests(clock_);
  started_ = clock_.now();
  for (int share = 0; share < std::ssize(placement_.members); ++share) {
    Member* member = placement_.members[share];
    if (member == nullptr) continue;
    require(std::ranges::count(stripe_.shares, member->id(), &Share::member) == 1);
    unanswered_.push_back(member);
    if (member->health().uplink().is_slow()) known_slow_.push_back(member);
    start(requests, share, std::move(shares[share]));
  }
  shares.clear();

  bool stored = true;
  const Duration interval = std::min(kWatchInterval, options_.timeout / 16);
  while (requests.running() > 0) {
    if (const auto outcome = requests.next(clock_.now() + interval)) {
      std::erase(unanswered_, outcome->member);
      const auto& members = placement_.members;
      placement_.claims[std::ranges::find(members, outcome->member) - members.begin()] = nullptr;
      if (outcome->error) {
        refusals.insert_or_assign(outcome->member->name(), *outcome->error);
        stored = false;
      } else {
        others_took_ = clock_.now() - started_;
      }
    } else if (closing || give_up_stragglers(refusals) || outrun_slow(refusals)) {
      requests.cancel();
      return false;
    }
  }
  return stored;
}

bool ShareUpload::is_stuck(const Member& member) const {
  const Duration usual = std::max(*others_took_, member.health().latency().typical);
  const Duration straggler_timeout =
      std::min(std::max(kLeastStragglerTimeout, 4 * usual), options_.timeout / 2);
  return clock_.now() - std::max(started_, member.calls().last_progress()) >= straggler_timeout;
}

// Giving up on stragglers must only ever save time: where the stripe has nowhere else to go, the
// stragglers get their whole timeout.
bool ShareUpload::give_up_stragglers(Refusals& refusals) {
  const auto stuck = [&](const Member* member) { return is_stuck(*member); };
  if (!others_took_ || !std::ranges::all_of(unanswered_, stuck)) return false;

  const std::string problem =
      fmt::format("no answer for {}, while other backends took their shares",
                  format_duration(clock_.now() - started_));
  Refusals widened = refusals;
  for (const Member* member : unanswered_) {
    widened.emplace(member->name(), Error(Fault::kUnavailable, member->name() + ": " + problem));
  }
  if (PlacementPlan(options_.members, spec_, widened).obstacle) return false;

  for (Member* member : unanswered_) member->health().note_lost_put(problem, share_size(stripe_));
  refusals = std::move(widened);
  return true;
}

bool ShareUpload::has_spares_for_unanswered(Refusals refusals) const {
  for (const auto& member : options_.members) {
    if (std::ranges::count(unanswered_, member.get()) > 0 || member->health().uplink().is_slow()) {
      refusals.emplace(member->name(), Error(Fault::kUnavailable, "it is slow"));
    }
  }
  const PlacementPlan plan(options_.members, spec_, refusals);
  if (plan.obstacle || plan.is_degraded) return false;
  const SpacePlan::Choice choice =
      SpacePlan(plan.bins(options_.members), plan).choose(stripe_.size_bytes);
  return choice.fits && choice.coding == stripe_.coding;
}

// Sending the whole stripe again is quicker than waiting, and costs it nothing if spares can stand
// in. A small share's time says more of a backend's distance than of its speed.
bool ShareUpload::outrun_slow(const Refusals& refusals) {
  if (!others_took_ || share_size(stripe_) <= kSmallShareBytes ||
      clock_.now() - started_ < std::max(kLeastSlowTime, kSlowFactor * *others_took_)) {
    return false;
  }
  const auto may_be_outrun = [&](const Member* member) {
    return member->calls().is_remote() && std::ranges::count(known_slow_, member) == 0;
  };
  if (!std::ranges::all_of(unanswered_, may_be_outrun) || !has_spares_for_unanswered(refusals)) {
    return false;
  }
  for (Member* member : unanswered_) {
    if (!member->health().uplink().note_outrun()) continue;
    log::info("backend {} is slow, so new data goes to the others for now", member->name());
  }
  return true;
}

}  // namespace strewfs

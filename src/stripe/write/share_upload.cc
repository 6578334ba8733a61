#include "stripe/write/share_upload.h"

#include <algorithm>

#include "base/text.h"
#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "pool/space_reserve.h"

namespace strewfs {
namespace {

constexpr Duration kLeastStragglerTimeout = std::chrono::seconds(3);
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
                         const std::vector<Member*>& members, Reserve reserve)
    : options_(options),
      clock_(options.runtime.clock),
      spec_(spec),
      stripe_(stripe),
      members_(members),
      reserve_(reserve) {}

void ShareUpload::start(RequestGroup& requests, int share, Buffer bytes) {
  ObjectName name = share_name(stripe_, share);
  if (reserve_ == Reserve::kKeep) {
    return start_put(requests, *members_[share], std::move(name), std::move(bytes));
  }
  requests.start(*members_[share],
                 [name = std::move(name), bytes = std::make_shared<Buffer>(std::move(bytes)),
                  seed = options_.runtime.random.draw_key()](Backend& backend, Call& call) {
                   put_into_reserve(backend, name, bytes->view(), seed, call);
                 });
}

bool ShareUpload::run(std::vector<Buffer> shares, Refusals& refusals,
                      const std::atomic<bool>& closing) {
  RequestGroup requests(clock_);
  started_ = clock_.now();
  for (int share = 0; share < std::ssize(members_); ++share) {
    if (members_[share] == nullptr) continue;
    require(std::ranges::count(stripe_.shares, members_[share]->id(), &Share::member) == 1);
    unanswered_.push_back(members_[share]);
    start(requests, share, std::move(shares[share]));
  }
  shares.clear();

  bool stored = true;
  const Duration interval = std::min(kWatchInterval, options_.timeout / 16);
  while (requests.running() > 0) {
    if (const auto outcome = requests.next(clock_.now() + interval)) {
      std::erase(unanswered_, outcome->member);
      if (outcome->error) {
        refusals.insert_or_assign(outcome->member->name(), *outcome->error);
        stored = false;
      } else {
        others_took_ = clock_.now() - started_;
      }
    } else if (closing || give_up_stragglers(refusals)) {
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

}  // namespace strewfs

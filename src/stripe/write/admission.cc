// The Uploader's back-pressure: which writes fit into memory and onto the backends, and how large a
// new stripe may be.
//
// An fsync waits for every write before it. So on a slow uplink only a *window* of the memory is
// used: what the backends take in a few seconds. Stripes shrink with it, so that several still
// overlap. Until the rate is known the window is the least one, and the first stripes measure it.

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "stripe/write/upload.h"

namespace strewfs {
namespace {

// One stripe fills while the others keep the links busy.
constexpr std::uint64_t kPipelineDepth = 4;
// Larger stripes are meant to make few files, which matters more than a deep pipeline.
constexpr std::uint64_t kLargestUsualStripeBytes = 8 * kMiB;
constexpr std::uint64_t kLargeStripePipelineDepth = 2;
constexpr std::uint64_t kLeastStripeBytes = 64 * kKiB;
// Of all shares together: two and a half seconds at 10 Mbit/s.
constexpr std::uint64_t kLeastWindowBytes = 3 * kMiB;
// Stripes shrink to no less than this part of a full one, or gc would upload them again to join
// them.
constexpr std::uint64_t kLeastStripePart = 8;
// Small writes may go beyond the window, so that a document does not queue behind a large copy.
constexpr std::uint64_t kSmallWriteBytes = 64 * kKiB;
constexpr std::uint64_t kSmallWritesRoomBytes = 512 * kKiB;

std::uint64_t memory_for(const Coding& coding, std::uint64_t written_bytes) {
  return written_bytes + (share_bytes_for(coding, written_bytes) * coding.share_count());
}

std::uint64_t stripe_size_within(const Coding& coding, std::uint64_t memory_bytes) {
  const std::uint64_t size = memory_bytes / divide_up(memory_for(coding, kMiB), kKiB) * kKiB;
  const std::uint64_t step = size >= row_capacity(coding) ? row_capacity(coding) : 4 * kKiB;
  return std::max(size / step * step, kLeastStripeBytes);
}

// The size of a stripe, if those of its policy may take `memory_bytes` together.
std::uint64_t pipelined_stripe_size(const StripeSpec& spec, const Coding& coding,
                                    std::uint64_t memory_bytes) {
  const std::uint64_t depth =
      spec.stripe_size > kLargestUsualStripeBytes ? kLargeStripePipelineDepth : kPipelineDepth;
  return std::min(spec.stripe_size, stripe_size_within(coding, memory_bytes / depth));
}

// What all shares on their way may take. The slowest member sets the pace, since each gets its
// turn, unless stripes do without it.
std::optional<std::uint64_t> window_share_bytes(const PlacementPlan& plan) {
  std::optional<std::uint64_t> least;
  std::size_t local_count = 0;
  std::size_t used_count = 0;
  for (const auto& [member, lane, is_slow] : plan.candidates) {
    if (is_slow && plan.quick_lanes() >= plan.width) continue;
    ++used_count;
    if (!member->calls().is_remote()) {
      ++local_count;
    } else if (const std::optional<std::uint64_t> bytes =
                   member->health().uplink().window_bytes()) {
      least = std::min(*bytes, least.value_or(*bytes));
    }
  }
  if (!least && local_count >= plan.width) return std::nullopt;
  return std::max(least.value_or(0) * used_count, kLeastWindowBytes);
}

// The memory that stripes on their way out may take now.
std::uint64_t window_memory_bytes(const StoreOptions& options, const PlacementPlan& plan) {
  const std::optional<std::uint64_t> share_bytes =
      options.bounds_uploads && !plan.obstacle ? window_share_bytes(plan) : std::nullopt;
  if (!share_bytes) return options.upload_memory_bytes;
  const std::uint64_t written_bytes = *share_bytes / plan.width * plan.coding.data;
  return std::min(memory_for(plan.coding, written_bytes), options.upload_memory_bytes);
}

// The most that one member may get of a stripe.
std::uint64_t largest_share_bytes(const StripeSpec& spec, Coding coding,
                                  std::uint64_t written_bytes) {
  if (!spec.keeps_data) coding.data = least_data(coding);
  return share_bytes_for(coding, written_bytes);
}

std::size_t lanes_with_room(const std::vector<Bin>& bins, std::uint64_t share_bytes) {
  std::vector<std::size_t> lanes;
  for (const Bin& bin : bins) {
    const bool has_room = std::cmp_greater_equal(bin.room.bytes, share_bytes);
    if (has_room && std::ranges::count(lanes, bin.lane) == 0) lanes.push_back(bin.lane);
  }
  return lanes.size();
}

Error describe_lack(const PlacementPlan& plan, const std::vector<Bin>& bins,
                    std::uint64_t share_bytes) {
  std::vector<std::string> lacking;
  for (std::size_t i = 0; i < bins.size(); ++i) {
    if (std::cmp_greater_equal(bins[i].room.bytes, share_bytes)) continue;
    lacking.push_back(plan.candidates[i].member->name());
  }
  return {Fault::kFull,
          fmt::format("no space is left on {}; delete files and run strewfs gc, or add space",
                      join(lacking, ", "))};
}

bool is_any_blocked(const Members& members) {
  for (const auto& member : members) {
    if (member->online() && member->health().writes().cause() != WriteBlock::Cause::kNone) {
      return true;
    }
  }
  return false;
}

}  // namespace

// The bytes count in their stripe by now, so only the end of the last admission can let another in.
Admission::~Admission() {
  if (uploader_ == nullptr) return;
  const Lock lock(uploader_->mutex_);
  uploader_->admitted_bytes_ -= memory_bytes_;
  if (uploader_->admitted_bytes_ == 0) uploader_->changed_.notify_one();
}

Uploader::Load Uploader::measure_load(const StripeSpec& spec) const {
  Load load;
  for (const auto& upload : uploads_) {
    load.memory_bytes += memory_for(upload->coding, upload->stripe->size_bytes());
    load.share_bytes +=
        largest_share_bytes(upload->stripe->spec(), upload->coding, upload->stripe->size_bytes());
    load.moving |= upload->is_under_way() || upload->stage == UploadStage::kPaused;
    if (upload->stage == UploadStage::kPaused) load.paused.push_back(upload);
    if (upload->failure && upload->stripe->spec() == spec) load.troubled.push_back(upload);
  }
  return load;
}

Admission Uploader::admit(const StripeSpec& spec, std::uint64_t size_bytes) {
  const Instant start = clock_.now();
  Lock lock(mutex_);
  for (bool retried = false, has_asked = false;;) {
    const PlacementPlan plan(options_.members, spec);
    const Load load = measure_load(spec);
    if (!plan.obstacle && load.troubled.empty()) {
      const std::optional<Error> lack = find_lack_of_space(spec, plan, load, size_bytes);
      // While stripes are under way, the figures may count them twice.
      if (lack && !load.moving) {
        if (!std::exchange(has_asked, true)) {
          const Unlocked unlocked(mutex_);
          refresh_space(options_.members, clock_);
          continue;
        }
        for (const auto& candidate : plan.candidates) {
          candidate.member->health().set_promised(load.share_bytes);
        }
        throw Error(*lack);
      }
      if (!lack && has_memory(plan, load, size_bytes)) {
        const std::uint64_t memory_bytes = memory_for(plan.coding, size_bytes);
        admitted_bytes_ += memory_bytes;
        return {*this, memory_bytes};
      }
    } else if (plan.obstacle &&
               (!is_any_blocked(options_.members) || (retried && load.troubled.empty()))) {
      throw Error(*plan.obstacle);
    } else if (!std::exchange(retried, true)) {
      for (const auto& member : options_.members) member->health().writes().note_wanted();
      retry(load.troubled);
      if (load.troubled.empty()) {
        lock.unlock();
        prober_.probe_until_clear(spec, 0);
        lock.lock();
      }
      continue;
    } else {
      const auto failed = std::ranges::find(load.troubled, UploadStage::kFailed, &Upload::stage);
      if (failed != load.troubled.end()) throw Error(*(*failed)->failure);
    }
    if (!load.paused.empty()) {
      note_exception_to_pause();
      retry(load.paused);
      continue;
    }
    give_up_if_silent(start);
    clock_.wait_until(changed_, lock, clock_.now() + kRecheckInterval);
  }
}

// The policy and size of each stripe that has claimed no space yet, oldest first, once `size_bytes`
// more are written under `spec`.
std::vector<std::pair<StripeSpec, std::uint64_t>> Uploader::unplaced_with(
    const StripeSpec& spec, std::uint64_t size_bytes) const {
  std::vector<std::pair<StripeSpec, std::uint64_t>> stripes;
  for (const auto& upload : uploads_) {
    if (upload->has_claims) continue;
    const PendingStripe& stripe = *upload->stripe;
    const bool grows = upload->stage == UploadStage::kOpen && stripe.spec() == spec;
    const std::uint64_t added_bytes = grows ? std::min(size_bytes, stripe.room_bytes()) : 0;
    stripes.emplace_back(stripe.spec(), stripe.size_bytes() + added_bytes);
    size_bytes -= added_bytes;
  }
  if (size_bytes > 0) stripes.emplace_back(spec, size_bytes);
  return stripes;
}

// A stripe has one shape, so a sum of the rooms does not tell whether it fits. Near the end, the
// stripes are therefore placed on trial.
std::optional<Error> Uploader::find_lack_of_space(const StripeSpec& spec, const PlacementPlan& plan,
                                                  const Load& load,
                                                  std::uint64_t size_bytes) const {
  const std::vector<Bin> bins = plan.bins(options_.members);
  const std::uint64_t most_bytes =
      load.share_bytes + largest_share_bytes(spec, plan.coding, size_bytes);
  if (lanes_with_room(bins, most_bytes) >= plan.least_width) return std::nullopt;

  BytesByMember taken;
  for (const auto& [its_spec, written_bytes] : unplaced_with(spec, size_bytes)) {
    const PlacementPlan its_plan(options_.members, its_spec);
    if (its_plan.obstacle) continue;
    const SpacePlan::Choice choice =
        SpacePlan(its_plan.bins(options_.members, taken), its_plan).choose(written_bytes);
    if (!choice.fits && its_spec == spec) return describe_lack(plan, bins, most_bytes);
    for (const std::size_t bin : choice.bins) {
      taken[its_plan.candidates[bin].member] += share_bytes_for(choice.coding, written_bytes);
    }
  }
  return std::nullopt;
}

// False if the stripes that are under way must arrive first.
bool Uploader::has_memory(const PlacementPlan& plan, const Load& load,
                          std::uint64_t size_bytes) const {
  const std::uint64_t room_bytes =
      (is_paused_ ? options_.upload_memory_bytes : window_memory_bytes(options_, plan)) +
      (size_bytes <= kSmallWriteBytes ? memory_for(plan.coding, kSmallWritesRoomBytes) : 0);
  const bool fits = load.memory_bytes + admitted_bytes_ + memory_for(plan.coding, size_bytes) <=
                    std::min(room_bytes, options_.upload_memory_bytes);
  // Memory that open stripes or another policy's failures hold is not freed by waiting.
  return fits || (!load.moving && admitted_bytes_ == 0);
}

std::shared_ptr<PendingStripe> Uploader::open(const StripeSpec& spec,
                                              std::uint64_t at_least_bytes) {
  const PlacementPlan plan(options_.members, spec);
  const Coding coding =
      plan.obstacle ? spec.coding
                    : SpacePlan(plan.bins(options_.members), plan).choose(spec.stripe_size).coding;
  const Lock lock(mutex_);
  // Each takes a part of what the other open stripes leave, so that together they fit.
  std::uint64_t spare_bytes = options_.upload_memory_bytes;
  for (const auto& other : uploads_) {
    if (other->stage != UploadStage::kOpen) continue;
    spare_bytes -= std::min(spare_bytes, memory_for(other->coding, other->stripe->capacity_bytes_));
  }
  std::uint64_t size_bytes = pipelined_stripe_size(spec, coding, spare_bytes);
  if (const std::uint64_t window_bytes = window_memory_bytes(options_, plan);
      window_bytes < options_.upload_memory_bytes) {
    const double part =
        std::max(1.0 / kLeastStripePart, static_cast<double>(window_bytes) /
                                             static_cast<double>(options_.upload_memory_bytes));
    const auto memory_bytes = static_cast<std::uint64_t>(
        part * static_cast<double>(memory_for(coding, full_stripe_bytes(spec))));
    size_bytes = std::min(size_bytes, stripe_size_within(coding, memory_bytes));
  }
  auto stripe = std::make_shared<PendingStripe>(spec, std::max(size_bytes, at_least_bytes));
  uploads_.push_back(std::make_shared<Upload>(Upload{stripe, coding}));
  return stripe;
}

std::uint64_t Uploader::full_stripe_bytes(const StripeSpec& spec) const {
  return pipelined_stripe_size(spec, spec.coding, options_.upload_memory_bytes);
}

}  // namespace strewfs

// The Uploader's back-pressure: which writes fit into memory and onto the backends, and how large a
// new stripe may be.

#include <algorithm>
#include <utility>

#include "pool/backend_health.h"
#include "stripe/write/upload.h"

namespace strewfs {
namespace {

// One stripe fills while the others keep the links busy.
constexpr std::uint64_t kPipelineDepth = 4;
constexpr std::uint64_t kLeastStripeBytes = 64 * kKiB;

std::uint64_t memory_for(const Coding& coding, std::uint64_t written_bytes) {
  return written_bytes + (share_bytes_for(coding, written_bytes) * coding.share_count());
}

std::uint64_t stripe_size_within(const Coding& coding, std::uint64_t memory_bytes) {
  const std::uint64_t size = memory_bytes / divide_up(memory_for(coding, kMiB), kKiB) * kKiB;
  const std::uint64_t step = size >= row_capacity(coding) ? row_capacity(coding) : 4 * kKiB;
  return std::max(size / step * step, kLeastStripeBytes);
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
    load.share_bytes += share_bytes_for(upload->coding, upload->stripe->size_bytes());
    load.moving |= upload->stage == UploadStage::kQueued || upload->stage == UploadStage::kRunning;
    if (upload->failure && upload->stripe->spec() == spec) load.troubled.push_back(upload);
  }
  return load;
}

Admission Uploader::admit(const StripeSpec& spec, std::uint64_t size_bytes) {
  const Instant start = clock_.now();
  Lock lock(mutex_);
  for (bool retried = false;;) {
    const PlacementPlan plan(options_.members, spec);
    const Load load = measure_load(spec);
    if (!plan.obstacle && load.troubled.empty()) {
      if (has_room(plan, load, size_bytes)) {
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
    give_up_if_silent(start);
    clock_.wait_until(changed_, lock, clock_.now() + kRecheckInterval);
  }
}

// False if the stripes that are under way must arrive first. Throws kFull if that would not help.
bool Uploader::has_room(const PlacementPlan& plan, const Load& load,
                        std::uint64_t size_bytes) const {
  const std::optional<Error> lack =
      plan.find_lack_of_space(load.share_bytes + share_bytes_for(plan.coding, size_bytes));
  if (lack && !load.moving) {
    for (Member* member : plan.candidates) member->health().set_promised(load.share_bytes);
    throw Error(*lack);
  }
  const bool fits = load.memory_bytes + admitted_bytes_ + memory_for(plan.coding, size_bytes) <=
                    options_.upload_memory_bytes;
  // Memory that open stripes or another policy's failures hold is not freed by waiting.
  return !lack && (fits || (!load.moving && admitted_bytes_ == 0));
}

std::shared_ptr<PendingStripe> Uploader::open(const StripeSpec& spec,
                                              std::uint64_t at_least_bytes) {
  const PlacementPlan plan(options_.members, spec);
  const Coding& coding = plan.obstacle ? spec.coding : plan.coding;
  const Lock lock(mutex_);
  // Each takes a part of what the other open stripes leave, so that together they fit.
  std::uint64_t spare_bytes = options_.upload_memory_bytes;
  for (const auto& other : uploads_) {
    if (other->stage != UploadStage::kOpen) continue;
    spare_bytes -= std::min(spare_bytes, memory_for(other->coding, other->stripe->capacity_bytes_));
  }
  const std::uint64_t size_bytes =
      std::min(spec.stripe_size, stripe_size_within(coding, spare_bytes / kPipelineDepth));
  auto stripe = std::make_shared<PendingStripe>(spec, std::max(size_bytes, at_least_bytes));
  uploads_.push_back(std::make_shared<Upload>(Upload{stripe, coding}));
  return stripe;
}

std::uint64_t Uploader::full_stripe_bytes(const StripeSpec& spec) const {
  return std::min(spec.stripe_size,
                  stripe_size_within(spec.coding, options_.upload_memory_bytes / kPipelineDepth));
}

}  // namespace strewfs

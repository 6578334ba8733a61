#include "stripe/write/uploader.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "stripe/format/stripe_codec.h"
#include "stripe/write/share_upload.h"

namespace strewfs {
namespace {

constexpr int kUploadWorkers = 16;
// One stripe fills while the others keep the links busy.
constexpr std::uint64_t kPipelineDepth = 4;
constexpr std::uint64_t kLeastStripeBytes = 64 * kKiB;
constexpr Duration kRecheckInterval = std::chrono::milliseconds(100);
constexpr Duration kProbeCheckInterval = std::chrono::milliseconds(5);

// Errs high, to cover tags and padding.
std::uint64_t share_bytes_for(const Coding& coding, std::uint64_t written_bytes) {
  const std::uint64_t bytes = divide_up(written_bytes, coding.data);
  return bytes + (divide_up(bytes, coding.cell_size) * 4 * kTagBytes);
}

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

enum class UploadStage : std::uint8_t { kOpen, kQueued, kRunning, kFailed, kDone };

// Guarded by the uploader's mutex.
struct Uploader::Upload {
  const std::shared_ptr<PendingStripe> stripe;
  Coding coding;  // the one it is expected to get
  UploadStage stage = UploadStage::kOpen;
  bool discarded = false;
  Refusals refusals;  // since it was last queued afresh; while it runs, its worker's alone
  std::optional<Error> failure;  // stays while it is tried again
  int failure_count = 0;
  Reserve reserve = Reserve::kKeep;
  bool has_lacked_space = false;  // changes only while it does not run
};

struct Uploader::Load {
  std::uint64_t memory_bytes = 0;
  std::uint64_t share_bytes = 0;  // the most that one member is still to get
  bool moving = false;            // some stripe is under way, so waiting will change things
  Uploads troubled;               // the stripes of one policy that have failed before
};

// The bytes count in their stripe by now, so only the end of the last admission can let another in.
Admission::~Admission() {
  if (uploader_ == nullptr) return;
  const Lock lock(uploader_->mutex_);
  uploader_->admitted_bytes_ -= memory_bytes_;
  if (uploader_->admitted_bytes_ == 0) uploader_->changed_.notify_one();
}

Uploader::Precedence::Precedence(Uploader& uploader) : uploader_(uploader) {
  ++uploader_.precedences_;
}

Uploader::Precedence::~Precedence() {
  --uploader_.precedences_;
  for (const auto& member : uploader_.options_.members) member->health().writes().note_room_made();
}

Uploader::Uploader(const StoreOptions& options)
    : options_(options),
      clock_(options.runtime.clock),
      placer_(options.members, options.runtime.random),
      workers_(options.runtime.make_executor("upload", kUploadWorkers, Shutdown::kJoin)) {}

Uploader::~Uploader() {
  const Lock lock(mutex_);
  closing_ = true;
}

void Uploader::set_epoch(Epoch epoch) {
  epoch_ = epoch;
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
        probe_until_clear(spec, 0);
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

void Uploader::seal(const std::shared_ptr<PendingStripe>& stripe) {
  stripe->seal();
  Lock lock(mutex_);
  const std::shared_ptr<Upload> upload = find(stripe);
  if (!upload) return;  // discarded
  upload->stage = UploadStage::kQueued;
  lock.unlock();
  submit(upload);
}

void Uploader::discard(const std::shared_ptr<PendingStripe>& stripe) {
  const Lock lock(mutex_);
  const std::shared_ptr<Upload> upload = find(stripe);
  if (!upload) {
    if (auto stored = stripe->stored()) schedule_removal(std::move(*stored));
    return;
  }
  upload->discarded = true;
  upload->failure.reset();
  if (upload->stage != UploadStage::kRunning) retire(*upload);
  changed_.notify_all();
}

// Not at once: a read that began while a file still had these bytes may be under way.
void Uploader::schedule_removal(Stripe stripe) {
  removals_.emplace_back(clock_.now() + options_.timeout, std::move(stripe));
}

std::vector<Stripe> Uploader::take_discarded() {
  const Lock lock(mutex_);
  std::vector<Stripe> stripes;
  for (auto& [due, stripe] : std::exchange(removals_, {})) stripes.push_back(std::move(stripe));
  return stripes;
}

void Uploader::wait_until_stored(const PendingStripes& stripes, Reserve reserve) {
  const Instant start = clock_.now();
  Lock lock(mutex_);
  Uploads awaited;
  std::vector<int> earlier_failures;
  for (const auto& stripe : stripes) {
    const std::shared_ptr<Upload> upload = find(stripe);
    if (!upload) continue;
    require(upload->stage != UploadStage::kOpen);
    if (reserve == Reserve::kUse) upload->reserve = reserve;
    awaited.push_back(upload);
    earlier_failures.push_back(upload->failure_count);
  }
  retry(awaited);

  // Storing a small stripe here spares an fsync two hand-offs, and any wait for a worker.
  if (!awaited.empty() && awaited.back()->stripe->size_bytes() <= kSmallShareBytes) {
    lock.unlock();
    work_on(awaited.back());
    lock.lock();
  }

  for (;;) {
    bool stored = true;
    for (std::size_t i = 0; i < awaited.size(); ++i) {
      const Upload& upload = *awaited[i];
      if (upload.stage == UploadStage::kDone || upload.discarded) continue;
      if (upload.failure_count > earlier_failures[i]) throw Error(*upload.failure);
      stored = false;
    }
    if (stored) return;
    give_up_if_silent(start);
    clock_.wait_until(changed_, lock, clock_.now() + kRecheckInterval);
  }
}

// Stripes that move on from one dead backend to the next would each take a timeout of their own.
void Uploader::give_up_if_silent(Instant waiting_since) const {
  const Instant cutoff = clock_.now() - options_.timeout;
  if (waiting_since > cutoff) return;
  for (const auto& member : options_.members) {
    if (member->calls().last_progress() > cutoff) return;
  }
  fail(Fault::kUnavailable, "no backend has answered for {}; the data is kept until they do",
       format_duration(options_.timeout));
}

void Uploader::retry() {
  if (!failure()) {  // otherwise the stripes that wait say what size to probe with
    for (const auto& member : options_.members) probe_if_due(*member, 0);
  }
  Lock lock(mutex_);
  retry(uploads_);
  while (!removals_.empty() && removals_.front().first <= clock_.now()) {
    const Stripe stripe = std::move(removals_.front().second);
    removals_.pop_front();
    lock.unlock();
    start_removing_shares(options_, stripe, IoClass::kSmall);
    lock.lock();
  }
}

void Uploader::hurry() {
  for (const auto& member : options_.members) member->health().writes().note_user_waits();
}

void Uploader::probe_if_due(Member& member, std::uint64_t share_bytes) const {
  if (precedences_ > 0 && member.health().writes().cause() == WriteBlock::Cause::kFull) return;
  member.probe_if_due(share_bytes);
}

// Returns once no obstacle is left, or no probe that could remove it is due or running.
PlacementPlan Uploader::probe_until_clear(const StripeSpec& spec, std::uint64_t share_bytes) const {
  std::vector<const Member*> settled;
  for (bool is_probing = true;;) {
    PlacementPlan plan(options_.members, spec);
    if (!plan.obstacle || !is_probing || closing_) return plan;
    is_probing = false;
    for (const auto& member : options_.members) {
      // Once for each, or a long gc would keep giving reason for another.
      if (std::ranges::count(settled, member.get()) > 0) continue;
      WriteBlock& writes = member->health().writes();
      const bool was_probing = writes.is_probing();
      writes.note_in_the_way();
      probe_if_due(*member, share_bytes);
      if (!was_probing) settled.push_back(member.get());
    }
    for (const auto& member : options_.members) {
      member->calls().expire_silent();
      is_probing |= member->health().writes().is_probing();
    }
    is_probing |= settled.size() < options_.members.size();
    if (is_probing) clock_.sleep_for(kProbeCheckInterval);
  }
}

void Uploader::retry(Uploads uploads) {
  std::erase_if(uploads, [](const auto& upload) { return upload->stage != UploadStage::kFailed; });
  if (uploads.empty()) return;
  for (const auto& upload : uploads) {
    upload->stage = UploadStage::kQueued;
    upload->refusals.clear();
  }
  const Unlocked unlocked(mutex_);
  for (const auto& upload : uploads) submit(upload);
}

void Uploader::submit(const std::shared_ptr<Upload>& upload) {
  try {
    workers_->submit([this, upload] { work_on(upload); });
  } catch (const std::exception& error) {
    const Lock lock(mutex_);
    if (upload->stage != UploadStage::kQueued) return;
    note_failure(*upload, Error(Fault::kFailed, error.what()));
    changed_.notify_all();
  }
}

void Uploader::work_on(const std::shared_ptr<Upload>& upload) {
  Lock lock(mutex_);
  if (upload->stage != UploadStage::kQueued || closing_) return;
  upload->stage = UploadStage::kRunning;
  const Reserve reserve = upload->reserve;
  lock.unlock();

  std::optional<Stripe> stored;
  std::optional<Error> failure;
  try {
    stored = try_to_store(*upload, reserve);
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure.emplace(Fault::kFailed, fmt::format("cannot encode a stripe: {}", error.what()));
  }

  lock.lock();
  if (stored) upload->stripe->set_stored(*stored);
  if (stored && upload->discarded) schedule_removal(std::move(*stored));
  if (stored || upload->discarded) {
    retire(*upload);
  } else if (upload->reserve != reserve) {  // it has been lent the reserve meanwhile
    upload->stage = UploadStage::kQueued;
    upload->refusals.clear();
  } else if (failure) {
    note_failure(*upload, *failure);
  } else {
    upload->stage = UploadStage::kQueued;
  }
  const bool again = upload->stage == UploadStage::kQueued && !closing_;
  lock.unlock();
  changed_.notify_all();
  if (again) submit(upload);
}

// Nothing if some member refused, so that it must be placed anew. Throws if it cannot be placed.
std::optional<Stripe> Uploader::try_to_store(Upload& upload, Reserve reserve) {
  const PendingStripe& pending = *upload.stripe;
  std::optional<MemoryGate::Pass> turn;
  if (upload.has_lacked_space && options_.runtime.threaded) turn.emplace(single_file_, 1);
  const PlacementPlan plan =
      upload.refusals.empty() && reserve == Reserve::kKeep
          ? probe_until_clear(pending.spec(), share_bytes_for(upload.coding, pending.size_bytes()))
          : PlacementPlan(options_.members, pending.spec(), upload.refusals, reserve);
  if (plan.obstacle) throw Error(*plan.obstacle);

  // A provider may keep what it was sent, so each placement is a new stripe, with new keys.
  Stripe stripe{.id = options_.runtime.random.draw<StripeId>(),
                .coding = plan.coding,
                .table_hash = options_.table_hash,
                .size_bytes = pending.size_bytes(),
                .row_sizes = pending.row_sizes_,
                .group = pending.spec().group};
  const std::vector<Member*> members = placer_.place(pending.spec(), plan, share_size(stripe));
  const Epoch epoch = epoch_;
  for (const Member* member : members) {
    stripe.shares.push_back(member != nullptr ? Share{member->id(), epoch, 0, options_.machine}
                                              : Share{});
  }

  ShareUpload shares(options_, pending.spec(), stripe, members, reserve);
  const ByteView written = pending.bytes()->view().first(stripe.size_bytes);
  if (shares.run(encode_stripe(options_, stripe, written), upload.refusals, closing_))
    return stripe;
  start_removing_shares(options_, stripe, IoClass::kUpload);
  return std::nullopt;
}

void Uploader::note_failure(Upload& upload, Error failure) {
  if (!upload.failure) log::error("written data is waiting: {}", failure.what());
  upload.stage = UploadStage::kFailed;
  upload.has_lacked_space |= failure.fault() == Fault::kFull;
  upload.failure = std::move(failure);
  ++upload.failure_count;
}

void Uploader::retire(Upload& upload) {
  const StripeSpec spec = upload.stripe->spec();
  upload.stage = UploadStage::kDone;
  std::erase_if(uploads_, [&](const auto& other) { return other.get() == &upload; });
  const std::uint64_t share_bytes = measure_load(spec).share_bytes;
  for (const auto& member : options_.members) member->health().limit_promised(share_bytes);
}

std::shared_ptr<Uploader::Upload> Uploader::find(
    const std::shared_ptr<PendingStripe>& stripe) const {
  const auto found = std::ranges::find(uploads_, stripe, &Upload::stripe);
  return found == uploads_.end() ? nullptr : *found;
}

std::uint64_t Uploader::pending_bytes() const {
  const Lock lock(mutex_);
  std::uint64_t sum = 0;
  for (const auto& upload : uploads_) sum += upload->discarded ? 0 : upload->stripe->size_bytes();
  return sum;
}

std::optional<Error> Uploader::failure() const {
  const Lock lock(mutex_);
  for (const auto& upload : uploads_) {
    if (upload->failure) return upload->failure;
  }
  return std::nullopt;
}

}  // namespace strewfs

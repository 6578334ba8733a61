#include "jobs/extent_relocator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "fs/posix.h"
#include "jobs/extent_batch.h"
#include "jobs/rewrite.h"
#include "jobs/walk.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kPieceBytes = 256 * kKiB;
constexpr std::uint64_t kMaxBatchBytes = 8 * kMiB;
constexpr std::size_t kUploadsAtOnce = 2;
// Extents are redirected after this much, which bounds memory and what an interruption wastes.
constexpr std::uint64_t kMaxCopiedBytes = 256 * kMiB;
constexpr std::size_t kMaxCopies = 32768;

// Catalog::map joins an extent only to the one before it.
void map_and_join(Catalog& catalog, const Extent& extent) {
  catalog.map(extent);
  for (const Extent& next : catalog.extents(extent.inode, {extent.range().end(), 1})) {
    if (next.stripe == extent.stripe) catalog.map(next);
  }
}

}  // namespace

ExtentRelocator::ExtentRelocator(MetadataWriter& metadata, StripeStore& stripes,
                                 const Progress& progress, Reserve reserve)
    : metadata_(metadata),
      stripes_(stripes),
      progress_(progress),
      reserve_(reserve),
      policies_(metadata.policies()),
      packer_(metadata.catalog(), stripes.uploader(), metadata.runtime().random, Key()) {}

ExtentRelocator::~ExtentRelocator() {
  packer_.discard_all();
  for (const UnlistedStripe& stripe : uploading_) stripes_.uploader().discard(stripe.pending);
}

void ExtentRelocator::move(const std::vector<Extent>& extents) {
  const std::uint64_t batch_bytes =
      std::min(kMaxBatchBytes, stripes_.options().read_memory_bytes / 8);
  for (const Extent& extent : extents) {
    if (policy_of(extent.inode) == nullptr) continue;
    for (const Extent& piece : cut(extent)) {
      waiting_.push_back(piece);
      waiting_bytes_ += piece.stored().size;
      if (waiting_bytes_ >= batch_bytes || waiting_.size() >= kMaxCopies) copy_waiting();
    }
  }
}

// Where rows are chunks, the pieces are the rows, so that equal chunks keep giving equal cells.
std::vector<Extent> ExtentRelocator::cut(const Extent& extent) {
  if (extent.is_compressed()) return {extent};
  if (extent.stripe != cut_stripe_) {
    const std::optional<StripeRecord> record = metadata_.view()->stripe(extent.stripe);
    row_ends_.clear();
    if (record) row_ends_.assign(record->stripe.row_sizes.begin(), record->stripe.row_sizes.end());
    std::partial_sum(row_ends_.begin(), row_ends_.end(), row_ends_.begin());
    cut_stripe_ = extent.stripe;
  }
  std::vector<Extent> pieces;
  for (std::uint64_t done = 0; done < extent.size; done += pieces.back().size) {
    const std::uint64_t at = extent.stripe_offset + done;
    const auto row_end = std::ranges::upper_bound(row_ends_, at);
    const std::uint64_t size = row_end != row_ends_.end() ? *row_end - at : kPieceBytes;
    pieces.push_back(extent.clip({extent.offset + done, size}));
  }
  return pieces;
}

void ExtentRelocator::evacuate(StripeNumber stripe) {
  walk_extents_in(metadata_.catalog(), stripe, [&](const auto& batch) { move(batch); });
}

void ExtentRelocator::finish() {
  copy_waiting();
  redirect_all();
}

void ExtentRelocator::copy_waiting() {
  progress_(fmt::format("moving data: {}", format_size(moved_bytes_ + copied_bytes_)));
  const std::vector<Extent> extents = std::exchange(waiting_, {});
  waiting_bytes_ = 0;
  const ExtentBatch batch(metadata_, stripes_, extents);
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (!batch.bytes(i).empty()) copy(extents[i], batch.bytes(i));
  }
  if (copied_bytes_ >= kMaxCopiedBytes || copy_count_ >= kMaxCopies) redirect_all();
}

const Policy* ExtentRelocator::policy_of(InodeId file) {
  return policies_.of(*metadata_.view(), file);
}

void ExtentRelocator::copy(const Extent& extent, ByteView bytes) {
  const Policy* policy = policy_of(extent.inode);
  if (policy == nullptr) return;
  Copies& copies = copies_[extent.stripe][policy->name];
  // The packer would take these for fresh writes, and chunk or compress them again.
  const bool keep_whole = extent.is_compressed() || policy->dedup() || policy->compression;
  for (const Range range : copies.lacking(extent.stored())) {
    make_room(*policy, range.size);
    const std::uint64_t skip = range.offset - extent.stripe_offset;
    const ByteView part = bytes.subspan(skip, range.size);
    std::uint64_t from = range.offset;
    for (const Extent& place :
         keep_whole ? std::vector{packer_.append_whole(*policy, part)}
                    : packer_.append(*policy, extent.inode, extent.offset + skip, part)) {
      copies.add({from, place.size}, place.stripe, place.stripe_offset);
      pinned_move_.carry({extent.stripe, {from, place.size}}, {place.stripe, place.stored()},
                         part.subspan(from - range.offset, place.size));
      from += place.size;
      ++copy_count_;
    }
    copied_bytes_ += range.size;
  }
}

void ExtentRelocator::make_room(const Policy& policy, std::uint64_t size_bytes) {
  const std::optional<Error> obstacle = find_obstacle(metadata_.members(), policy);
  if (obstacle && (reserve_ == Reserve::kKeep || obstacle->fault() != Fault::kFull)) {
    throw Error(*obstacle);
  }
  list_stored(kUploadsAtOnce);
  if (reserve_ == Reserve::kKeep) packer_.admit(policy, size_bytes);
}

// They are listed with no extent in them yet: should the job end here, gc finds them dead.
void ExtentRelocator::list_stored(std::size_t may_remain) {
  for (const UnlistedStripe& stripe : packer_.take_sealed()) uploading_.push_back(stripe);
  for (; uploading_.size() > may_remain; uploading_.pop_front()) {
    const UnlistedStripe& stripe = uploading_.front();
    stripes_.uploader().wait_until_stored({stripe.pending}, reserve_);
    const StripeRecord record{*stripe.pending->stored(), stripe.policy,
                              stripe.pending->spec().coding};
    require_regular(metadata_, record);
    metadata_.begin_job()->put_stripe(stripe.number, record);
  }
}

void ExtentRelocator::redirect_all() {
  packer_.seal_open();
  list_stored(0);
  for (const auto& [stripe, by_policy] : std::exchange(copies_, {})) redirect(stripe, by_policy);
  moved_bytes_ += std::exchange(copied_bytes_, 0);
  copy_count_ = 0;
}

// The chunks follow with the last step. What a user maps to the old bytes behind an earlier step
// stays there, and keeps the stripe in use.
void ExtentRelocator::redirect(StripeNumber stripe,
                               const std::map<std::string, Copies>& by_policy) {
  for (Extent last;; metadata_.clock().sleep_for(kPauseBetweenSteps)) {
    metadata_.commit_if_heavy();
    const JobTransaction job = metadata_.begin_job();
    const std::vector<Extent> step = job->extents_in(stripe, kExtentsPerStep, last);
    for (const Extent& extent : step) {
      const Policy* policy = policies_.of(*job, extent.inode);
      const auto copies = policy != nullptr ? by_policy.find(policy->name) : by_policy.end();
      if (copies == by_policy.end()) continue;
      for (const Extent& part : copies->second.relocate(extent)) map_and_join(*job, part);
    }
    if (step.size() < kExtentsPerStep) return redirect_chunks(*job, stripe, by_policy);
    last = step.back();
  }
}

// Chunks are shared only among the writes of one policy and coding.
void ExtentRelocator::redirect_chunks(Catalog& catalog, StripeNumber stripe,
                                      const std::map<std::string, Copies>& by_policy) {
  const std::optional<StripeRecord> record = catalog.stripe(stripe);
  const auto copies = by_policy.find(record->policy);
  const bool chunks_follow =
      copies != by_policy.end() &&
      std::ranges::find(policies_.all().policies, record->policy, &Policy::name)->coding ==
          record->wanted;
  if (!chunks_follow) return;
  for (const auto& [fingerprint, place] : catalog.erase_chunks_in(stripe)) {
    const std::vector<Extent> parts = copies->second.relocate(place);
    const bool is_whole = parts.size() == 1 && parts.front().size == place.size;
    catalog.put_chunk(fingerprint, is_whole ? parts.front() : place);
  }
}

}  // namespace strewfs

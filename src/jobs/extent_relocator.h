#pragma once

#include <deque>
#include <map>
#include <vector>

#include "jobs/copies.h"
#include "jobs/file_policies.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/stripe_store.h"
#include "pack/packer.h"

namespace strewfs {

// Moves extents into new stripes, each under its file's policy. It copies first, and only when the
// copies are stored with full protection does it point to them whatever refers to the old bytes at
// that time. So concurrent writes win, extents that shared bytes go on sharing them, no inode
// changes, and a failure holds up no commit. Bytes move as they are stored, so compressed blocks
// and the dedup index stay good. The old stripes are left to gc.
//
// Throws kUnavailable or kFull if the copies cannot be stored. Bytes that are lost stay where they
// are, as do those of deleted files.
class ExtentRelocator {
 public:
  ExtentRelocator(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                  Reserve reserve = Reserve::kKeep);
  ExtentRelocator(const ExtentRelocator&) = delete;
  ExtentRelocator& operator=(const ExtentRelocator&) = delete;
  ~ExtentRelocator();

  // The new stripes hold them in this order.
  void move(const std::vector<Extent>& extents);
  // Moves all that lies in the stripe.
  void evacuate(StripeNumber stripe);
  // Returns once all is moved. The caller commits.
  void finish();

  std::uint64_t moved_bytes() const { return moved_bytes_; }

 private:
  std::vector<Extent> cut(const Extent& extent);
  void copy_waiting();
  const Policy* policy_of(InodeId file);
  void copy(const Extent& extent, ByteView bytes);
  void make_room(const Policy& policy, std::uint64_t size_bytes);
  void list_stored(std::size_t may_remain);
  void redirect_all();
  void redirect(StripeNumber stripe, const std::map<std::string, Copies>& by_policy);
  void redirect_chunks(Catalog& catalog, StripeNumber stripe,
                       const std::map<std::string, Copies>& by_policy);

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const Reserve reserve_;
  FilePolicies policies_;
  Packer packer_;  // its own, so that no file's writes come between
  PinnedBytes::Move pinned_move_{stripes_.pinned()};
  std::optional<StripeNumber> cut_stripe_;  // the last, and where its rows end if they vary
  std::vector<std::uint64_t> row_ends_;
  std::vector<Extent> waiting_;
  std::uint64_t waiting_bytes_ = 0;
  std::deque<UnlistedStripe> uploading_;
  std::map<StripeNumber, std::map<std::string, Copies>> copies_;  // by old stripe, then by policy
  std::size_t copy_count_ = 0;
  std::uint64_t copied_bytes_ = 0;
  std::uint64_t moved_bytes_ = 0;
};

}  // namespace strewfs

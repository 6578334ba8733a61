#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pool/request_group.h"
#include "stripe/format/share_table.h"
#include "stripe/format/stripe_codec.h"

namespace strewfs {

// From the best to the worst that can be said with certainty.
enum class ShareCondition : std::uint8_t {
  kGood,
  kUnreachable,  // nothing is known to be wrong with it, but not all of it could be seen
  kDamaged,      // some cell is cut off or not authentic
  kMissing,      // its backend says so or has left, or it was never stored
};

struct ShareHealth {
  ShareCondition condition = ShareCondition::kGood;
  std::string problem;  // names the backend
};

// Walks over the rows of a stripe and verifies every cell of every share on an online member,
// or on a former one that the config still reaches, a few MiB at a time. Used by one thread.
class ShareScan {
 public:
  // All that is passed must outlive it.
  ShareScan(const StoreOptions& options, const Stripe& stripe, StripeCodec& codec);

  // Moves to the next row, the key row first. False after the last.
  bool next_row();
  std::int64_t row() const { return row_; }
  // Without their tags; empty where there is no good cell.
  Cells good_cells() const { return good_cells_; }
  // Whether the good cells are enough to read the row and to rebuild its other cells.
  bool row_is_readable() const;
  // Whether they might be, with those that could not be seen.
  bool row_may_be_readable() const;

  const ShareLayout& layout() const { return layout_; }
  // By share, as far as the scan has come.
  const std::vector<ShareHealth>& health() const { return health_; }

 private:
  struct Batch {
    Buffer bytes;
    std::uint64_t filled_bytes = 0;
  };
  struct Reel {
    Member* member = nullptr;
    std::optional<ShareCondition> given_up;  // why no more is fetched from it
    std::shared_ptr<Batch> batch;
    std::shared_ptr<ShareTable> table;  // null on an unsigned volume
  };

  void fetch_batch();
  void note(int share, ShareCondition condition, std::string problem);
  std::ptrdiff_t shortfall() const;

  const StoreOptions& options_;
  const Stripe& stripe_;
  StripeCodec& codec_;
  const ShareLayout layout_;
  std::int64_t row_;
  std::int64_t batch_end_row_;
  std::uint64_t batch_offset_ = 0;
  std::vector<Reel> reels_;  // these three by share
  std::vector<ByteView> good_cells_;
  std::vector<ShareHealth> health_;
};

}  // namespace strewfs

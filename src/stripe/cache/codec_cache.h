#pragma once

#include <list>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "stripe/format/share_table.h"
#include "stripe/format/stripe_codec.h"

namespace strewfs {

// By share; none on an unsigned volume.
using ShareTables = std::vector<std::shared_ptr<ShareTable>>;

// What reading a stripe needs besides its cells. Not thread-safe.
struct StripeReader {
  StripeReader(const StoreOptions& options, const Stripe& stripe)
      : codec(options, stripe), layout(stripe) {}

  bool needs_key_cells() const { return layout.first_row() == kKeyRow && !has_key; }

  StripeCodec codec;
  const ShareLayout layout;
  bool has_key = false;  // the codec has been given the key cells
  ShareTables tables;
};

// Keeps the readers of recent stripes, so that a small read derives no key and fetches no key
// cell or table twice. Thread-safe.
class CodecCache {
 public:
  CodecCache(const StoreOptions& options, std::uint64_t limit_bytes)
      : options_(options), limit_bytes_(limit_bytes) {}

  // The caller's alone until it is given back.
  std::unique_ptr<StripeReader> take(const Stripe& stripe);
  void give_back(const Stripe& stripe, std::unique_ptr<StripeReader> reader);
  // For all readers of the stripe, present and future. `cells` are verified, by share.
  void remember_key_cells(const Stripe& stripe, Cells cells);

 private:
  struct Entry {
    StripeId id;
    std::uint64_t reader_bytes;
    std::vector<std::unique_ptr<StripeReader>> idle;
    std::vector<Secret> key_cells;
    ShareTables tables;
    std::uint64_t table_bytes = 0;  // once all are loaded
  };

  Entry& touch(const Stripe& stripe) REQUIRES(mutex_);
  ShareTables tables_of(const Stripe& stripe, const ShareLayout& layout);

  const StoreOptions& options_;
  const std::uint64_t limit_bytes_;
  Mutex mutex_;
  std::list<Entry> entries_ GUARDED_BY(mutex_);  // the one used last comes first
  std::map<StripeId, std::list<Entry>::iterator> by_id_ GUARDED_BY(mutex_);
  std::uint64_t used_bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs

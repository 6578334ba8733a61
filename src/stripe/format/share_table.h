#pragma once

#include <atomic>
#include <condition_variable>
#include <string>

#include "base/mutex.h"
#include "crypto/random.h"
#include "stripe/format/share_layout.h"

// On a signed volume a tag proves nothing, since every reader can make one. So a share's cells are
// followed by a table of their digests, and the stripe's record, which is signed, holds the
// table's.
namespace strewfs {

// Fills in the table of a share whose cells are written, and notes its digest in `stripe`. Does
// nothing on an unsigned volume.
void write_table(Stripe& stripe, int share, MutableByteView object, Random& random);

// Where one object's table is, and what it must be.
struct TableAddress {
  TableAddress(const Stripe& stripe, const ShareLayout& layout, int share);

  ObjectName name;
  Range place;
  std::string digest;
};

// The digests of one share's cells, fetched once however many reads want them. Thread-safe.
class ShareTable {
 public:
  ShareTable(const Stripe& stripe, const ShareLayout& layout)
      : hash_(stripe.table_hash), first_row_(layout.first_row()) {}

  bool is_loaded() const { return loaded_; }

  // These three throw kCorrupt if the table is not the one that was signed. It is loaded on return.
  void load(const TableAddress& address, Backend& backend, Call& call);
  // The same, from bytes that came along with cells.
  void accept(const TableAddress& address, ByteView table);
  // Leaves it to another call that is fetching it already.
  void preload(const TableAddress& address, Backend& backend, Call& call);

  // It must be loaded. `cell` is without its tag.
  [[nodiscard]] bool lists(std::int64_t row, ByteView cell) const;

 private:
  // For the caller that has set `fetching_`.
  void fetch(const TableAddress& address, Backend& backend, Call& call) EXCLUDES(mutex_);

  const HashKind hash_;
  const std::int64_t first_row_;
  Mutex mutex_;
  std::condition_variable fetch_ended_;
  bool fetching_ GUARDED_BY(mutex_) = false;
  std::atomic<bool> loaded_ = false;
  std::string digests_;  // is written once, before `loaded_` is set, and read only after
};

}  // namespace strewfs

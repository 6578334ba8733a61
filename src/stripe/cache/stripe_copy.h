#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/mutex.h"
#include "crypto/random.h"
#include "stripe/format/stripe.h"

// Some of one stripe's written bytes, in a local file that only grows:
//
//   file   = record record ...
//   record = head block block ...
//
// A head names a range of the stripe, and the blocks hold it, 64 KiB each. Every head and block is
// an envelope whose label says which bytes of which stripe it is. Those bytes never change, so
// whatever opens is right, wherever it lies and whichever crash came between.
//
// Two kinds of head have no blocks. One says that a range was found damaged. The other says how
// much of the file was synced: records beyond that may be torn, so their blocks are checked as the
// file is opened, and it ends at the first that fails.
namespace strewfs {

// Thread-safe. Nothing but `add`, `sync` and `replace` throws.
class StripeCopy {
 public:
  // The file need not exist. `key` must outlive this.
  StripeCopy(std::string path, StripeNumber number, const Key& key, Random& random)
      : path_(std::move(path)), number_(number), key_(key), random_(random) {}

  // The parts of `wanted` that it does not hold, in order.
  std::vector<Range> lacking(Range wanted);

  enum class Outcome : std::uint8_t { kRead, kLacking, kDamaged };
  // It lacks what was found damaged from then on. If it `may_write`, the file says so too.
  Outcome read(std::uint64_t offset, MutableByteView out, bool may_write);
  // Stores the bytes, unless it has them all.
  void add(std::uint64_t offset, ByteView bytes);
  // Makes the file's bytes outlast a power cut.
  void sync();

  // Counts the calls of `add`.
  std::uint64_t offers();
  // Puts the file `draft` in the place of its own, or removes its own if `draft` is empty. Does
  // neither, and returns false, if `offers` is no longer `offers_seen`.
  bool replace(const std::string& draft, std::uint64_t offers_seen);

 private:
  enum class Kind : std::uint8_t { kBytes, kSynced, kDamaged };
  struct Record {
    Kind kind = Kind::kBytes;
    Range range;
    std::uint64_t blocks_at = 0;  // in the file
  };
  // The part of a record that no later one repeats.
  struct Span {
    Range range;
    Record record;
  };

  void load() REQUIRES(mutex_);
  std::vector<Record> read_heads(std::uint64_t& synced_bytes) REQUIRES(mutex_);
  std::vector<Span> spans_in(Range wanted) const REQUIRES(mutex_);
  std::vector<Range> gaps_in(Range wanted) const REQUIRES(mutex_);
  void remember(const Record& record) REQUIRES(mutex_);
  void forget(Range range) REQUIRES(mutex_);
  void append(Kind kind, Range range, ByteView bytes = {}) REQUIRES(mutex_);
  void note_damage(Range block, bool may_write) REQUIRES(mutex_);
  std::optional<std::string> read_block(const Descriptor& file, const Record& record,
                                        Range block) const;
  bool is_whole(const Descriptor& file, const Record& record) const;

  const std::string path_;
  const StripeNumber number_;
  const Key& key_;
  Random& random_;

  Mutex mutex_;  // never held while blocks are read for a caller, or the file is synced
  bool is_loaded_ GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Descriptor> file_ GUARDED_BY(mutex_);  // null while there is none
  std::uint64_t end_ GUARDED_BY(mutex_) = 0;                   // of its last whole record
  std::map<std::uint64_t, Span> spans_ GUARDED_BY(mutex_);     // by where they end
  bool may_have_tail_ GUARDED_BY(mutex_) = false;              // beyond `end_`
  std::uint64_t offers_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs

#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "stripe/cache/stripe_copy.h"

namespace strewfs {

// A range of a stripe's written bytes.
struct StripeBytes {
  StripeNumber stripe{};
  Range range;
};

// The bytes of pinned files on the local disk: a StripeCopy for each stripe that has some. They are
// found by the stripe's number, so they outlast any new encoding, and files that share bytes share
// their copy. Nothing leaves by itself; daemon/pin_keeper.h decides what is kept. Thread-safe.
class PinnedBytes {
 public:
  // What this process does with the directory. One process at a time may keep it.
  enum class Use : std::uint8_t { kNone, kRead, kKeep };

  explicit PinnedBytes(Random& random) : random_(random) {}
  // Call it before any other method but `use`, and before other threads know of this.
  void locate(std::string directory, const Key& key);
  Use use() const { return use_; }
  // With kRead, each call also takes in what the keeping process has added.
  void set_use(Use use);

  // For readers. Both give false under Use::kNone.
  bool read(StripeNumber stripe, std::uint64_t offset, MutableByteView out);
  bool holds(StripeBytes wanted);

  std::vector<Range> lacking(StripeBytes wanted);
  // What may still be added. Some of the disk is left to the catalog, the journal and all else.
  std::uint64_t room_bytes() const;
  // Throws kFull if there is no room.
  void add(StripeNumber stripe, std::uint64_t offset, ByteView bytes);
  // The same where a failure must fail nothing else: the bytes are fetched later.
  void offer(StripeNumber stripe, std::uint64_t offset, ByteView bytes) noexcept;
  // Makes all that was added outlast a power cut.
  void sync();
  // The stripes in which reads have found damage since the last call.
  std::set<StripeNumber> take_damaged();

  // Each stripe that has a copy, and the size of its file.
  std::map<StripeNumber, std::uint64_t> list() const;
  // Cuts a copy down to the ranges that `choose` gives. Returns false, and leaves it, if that gives
  // nothing, if bytes were offered for it meanwhile, or if a Move has it.
  bool trim(StripeNumber stripe, const std::function<std::optional<std::vector<Range>>()>& choose);

  // For a job that moves bytes into new stripes, to which no file refers until they are stored.
  // While this lives, their copies stay. Used by one thread.
  class Move {
   public:
    explicit Move(PinnedBytes& pinned) : pinned_(pinned) {}
    Move(const Move&) = delete;
    Move& operator=(const Move&) = delete;
    ~Move();

    // Keeps `bytes` at their new place too, if any of them are kept at their old one.
    void carry(StripeBytes from, StripeBytes to, ByteView bytes);

   private:
    PinnedBytes& pinned_;
    std::set<StripeNumber> targets_;
  };

 private:
  struct OpenCopy {
    std::shared_ptr<StripeCopy> copy;
    std::uint64_t last_use = 0;
  };

  std::string path_of(StripeNumber stripe) const;
  std::shared_ptr<StripeCopy> copy_of(StripeNumber stripe);

  Random& random_;
  std::string directory_;
  Key key_;
  std::atomic<Use> use_ = Use::kNone;

  Mutex mutex_;  // never held across a call of a copy
  std::map<StripeNumber, OpenCopy> open_ GUARDED_BY(mutex_);
  std::uint64_t uses_ GUARDED_BY(mutex_) = 0;
  std::set<StripeNumber> unsynced_ GUARDED_BY(mutex_);
  std::set<StripeNumber> damaged_ GUARDED_BY(mutex_);
  std::set<StripeNumber> moving_ GUARDED_BY(mutex_);
};

}  // namespace strewfs

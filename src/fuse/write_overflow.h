#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/mutex.h"
#include "crypto/gcm.h"

// Keeps the bytes of waiting writes within a memory limit.
//
// The kernel has one queue for all requests. To answer a `stat` at once, we must take every write
// ahead of it, bytes and all, whether or not there is room for them. So the writes that do not fit
// the limit are *parked*: their bytes wait in a nameless file, under a key that only this process
// has, and their pages go back to the kernel. Nothing there has been acknowledged, so a crash loses
// nothing. A write that the disk cannot take waits in memory.
namespace strewfs {

// Thread-safe.
class WriteOverflow {
 public:
  static constexpr std::size_t kMaxWriteBytes = kMiB;

  // One write, from its arrival until it is accepted or refused.
  class Write {
   public:
    // `request` is in the buffer that the request was read into, which it may wipe.
    Write(WriteOverflow& overflow, MutableByteView request);
    Write(const Write&) = delete;
    Write& operator=(const Write&) = delete;
    ~Write();

    // Brings the bytes back into the request, if they were parked. Call it once.
    ByteView bytes();

   private:
    void park();

    WriteOverflow& overflow_;
    const MutableByteView request_;
    std::optional<std::uint32_t> slot_;  // of the file, while it is parked
    std::uint64_t number_ = 0;           // gives its nonces
    std::vector<Tag> tags_;
  };

  // The file is made in `directory` when it is first needed.
  WriteOverflow(std::string directory, std::uint64_t limit_bytes);

  // Call it before taking another request from the kernel. It waits while writes are being
  // parked, so that they do not arrive faster than that.
  void keep_pace() const;

 private:
  std::uint32_t take_slot();
  void free_slot(std::uint32_t slot);

  const std::string directory_;
  const std::uint64_t limit_bytes_;
  const Key key_;
  std::atomic<std::uint64_t> held_bytes_ = 0;  // of the writes that are not parked
  std::atomic<std::uint64_t> parked_count_ = 0;
  std::atomic<int> being_parked_ = 0;

  Mutex mutex_;
  Descriptor file_;  // changes under the mutex, and only while no slot is taken
  std::uint32_t slot_count_ GUARDED_BY(mutex_) = 0;
  std::vector<std::uint32_t> free_slots_ GUARDED_BY(mutex_);
};

// Gives the kernel the whole pages among `bytes`, which read as zeros afterwards.
void drop_pages(MutableByteView bytes);

}  // namespace strewfs

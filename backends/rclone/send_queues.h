#pragma once

#include <cstdint>
#include <map>

#include "backends/rclone/process.h"

namespace strewfs::rclone {

// What the kernel has taken from rclone and the provider has not acknowledged yet. That can be
// megabytes, which rclone counts as sent, so on a slow line only these show that an upload moves.
class SendQueues {
 public:
  SendQueues() = default;
  // As they are now. Empty where /proc does not tell.
  explicit SendQueues(const Process& process);

  // Whether a queue that held more than a request has changed since.
  bool have_moved_since(const SendQueues& earlier) const;

 private:
  std::map<std::uint64_t, std::uint64_t> bytes_;  // by the socket's inode
};

}  // namespace strewfs::rclone

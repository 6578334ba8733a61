#include "backends/rclone/send_queues.h"

#include <fmt/format.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>

namespace strewfs::rclone {
namespace {

constexpr std::uint64_t kLargestRequestBytes = 8 * kKiB;

// "socket:[1234]" for each socket.
std::set<std::string> open_files_of(pid_t pid) {
  std::set<std::string> targets;
  std::error_code failure;
  for (std::filesystem::directory_iterator file(fmt::format("/proc/{}/fd", pid), failure), end;
       file != end; file.increment(failure)) {
    targets.insert(std::filesystem::read_symlink(file->path(), failure));
  }
  return targets;
}

}  // namespace

SendQueues::SendQueues(const Process& process) {
  const std::set<std::string> open_files = open_files_of(process.pid());
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      unsigned port = 0;
      std::uint64_t queued_bytes = 0;
      std::uint64_t inode = 0;
      // proc_net(5): number, local, remote, state, queues, timer, retries, user, probes, inode.
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit
      if (std::sscanf(line.c_str(),
                      "%*s %*[^:]:%x %*s %*s %" SCNx64 ":%*s %*s %*s %*s %*s %" SCNu64, &port,
                      &queued_bytes, &inode) == 3 &&
          port != process.port() && open_files.contains(fmt::format("socket:[{}]", inode))) {
        bytes_[inode] = queued_bytes;
      }
    }
  }
}

bool SendQueues::have_moved_since(const SendQueues& earlier) const {
  return std::ranges::any_of(bytes_, [&](const auto& queue) {
    const auto before = earlier.bytes_.find(queue.first);
    return before != earlier.bytes_.end() && before->second > kLargestRequestBytes &&
           before->second != queue.second;
  });
}

}  // namespace strewfs::rclone

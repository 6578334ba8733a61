#pragma once

#include <cerrno>
#include <exception>

#include "fuse/libfuse.h"
#include "fuse/lookout.h"
#include "fuse/session.h"
#include "fuse/thread_quota.h"

namespace strewfs {

// Each thread has a buffer for the largest request, 1 MiB, so their number bounds our memory.
constexpr int kMaxThreads = 64;
constexpr int kMaxReadingThreads = 24;
constexpr int kMaxCommittingThreads = 16;

// What the request handlers of one session share.
struct Mount {
  Vfs& vfs;
  const SessionOptions& options;
  bool kernel_opens_files = false;
  bool kernel_opens_directories = false;
  ThreadQuota reads{kMaxReadingThreads};
  ThreadQuota commits{kMaxCommittingThreads};
  Lookout lookout{};

  // How long the kernel may trust names and attributes. On a writer only the kernel changes them.
  // A reader tells it of each change, but that can overtake a reply that is under way.
  double cache_seconds() const { return vfs.read_only() ? 60 : 365 * 24 * 3600; }
};

inline Mount& mount_of(fuse_req_t request) {
  return *static_cast<Mount*>(fuse_req_userdata(request));
}

void reply_failure(fuse_req_t request, const std::exception& failure);

// Runs `handler`, whose last act is to reply. If it throws, replies with the errno.
template <typename Handler>
void answer(fuse_req_t request, const Handler& handler) noexcept {
  try {
    handler(mount_of(request));
  } catch (const std::exception& failure) {
    reply_failure(request, failure);
  }
}

void add_name_requests(fuse_lowlevel_ops& requests);
void add_data_requests(fuse_lowlevel_ops& requests);
void add_attribute_requests(fuse_lowlevel_ops& requests);

}  // namespace strewfs

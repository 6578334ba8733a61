#pragma once

#include <memory>
#include <optional>

#include "stripe/write/uploader.h"

// What the Uploader knows of each stripe. Only its own two files include this: admission.cc decides
// what may be written, and uploader.cc stores it.
namespace strewfs {

// How often a caller that waits for uploads looks whether the backends have fallen silent.
constexpr Duration kRecheckInterval = std::chrono::milliseconds(100);

enum class UploadStage : std::uint8_t { kOpen, kPaused, kQueued, kRunning, kFailed, kDone };

// Guarded by the uploader's mutex.
struct Uploader::Upload {
  const std::shared_ptr<PendingStripe> stripe;
  Coding coding;  // the one it is expected to get
  UploadStage stage = UploadStage::kOpen;
  bool discarded = false;
  bool has_claims = false;  // its space is claimed on the members
  Refusals refusals;        // since it was last queued afresh; while it runs, its worker's alone
  std::optional<Error> failure;  // stays while it is tried again
  int failure_count = 0;
  Reserve reserve = Reserve::kKeep;
  bool is_from_before_pause = false;
  bool has_lacked_space = false;  // changes only while it does not run

  bool is_under_way() const {
    return stage == UploadStage::kQueued || stage == UploadStage::kRunning;
  }
};

struct Uploader::Load {
  std::uint64_t memory_bytes = 0;
  std::uint64_t share_bytes = 0;  // the most that one member may still get
  bool moving = false;            // some stripe is under way, so waiting will change things
  Uploads paused;
  Uploads troubled;  // the stripes of one policy that have failed before
};

}  // namespace strewfs

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"

// A backend stores named, immutable objects, and knows nothing of volumes. open.h makes one from
// its options. A directory implements Backend itself. S3, WebDAV and Azure each implement
// http::Protocol, one attempt at each step, and http/protocol.h adds the retries, paging and checks
// that they share.
//
// One suite, tests/unit/backends/conformance_test.cc, holds every kind to the contract below.
namespace strewfs {

// "folder/name" or "folder/folder/name", of lower-case letters, digits and '-'.
using ObjectName = std::string;

struct ObjectInfo {
  ObjectName name;
  std::uint64_t size_bytes = 0;
};

struct Space {
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
};

// What a running call and the thread that waits for it know of each other. Thread-safe.
class Call {
 public:
  explicit Call(Clock& clock) : clock_(clock), last_progress_(clock.now()) {}

  // A backend says so whenever bytes move: a call is given up for silence, never for slowness.
  void note_progress() { last_progress_ = clock_.now(); }
  Instant last_progress() const { return last_progress_; }

  // Nobody waits any more; the backend should end the call soon, with kUnavailable.
  void cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

 private:
  Clock& clock_;
  std::atomic<Instant> last_progress_;
  std::atomic<bool> cancelled_ = false;
};

class VersionStore;

// One place that stores immutable objects. Thread-safe. Calls block, and fail with kUnavailable,
// kDenied or kFull; kNotFound only when the backend says so with certainty. Messages hold no
// credential, and leave it to the caller to name the backend.
class Backend {
 public:
  virtual ~Backend() = default;

  // Durable on return. After an error the object may be absent, torn or whole; the same bytes may
  // then be put again.
  virtual void put(const ObjectName& name, ByteView bytes, Call& call) = 0;
  // Fills `out` exactly. Throws kCorrupt if the object ends too soon.
  virtual void get(const ObjectName& name, std::uint64_t offset, MutableByteView out,
                   Call& call) = 0;
  // A small `get` on the caller's own thread, for a backend that can do one without any risk of
  // blocking. False says nothing, except to use `get`.
  virtual bool get_at_once(const ObjectName& /*name*/, std::uint64_t /*offset*/,
                           MutableByteView /*out*/) {
    return false;
  }
  // The whole object. Throws kCorrupt if it is larger than `max_bytes`.
  virtual std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) = 0;
  // Every object directly in `folder` ("log", "data/3f"), in any order: all of them or an error.
  // A folder that was never written to is empty. Names that cannot be ours are left out.
  virtual std::vector<ObjectInfo> list(const std::string& folder, Call& call) = 0;
  // Removing what is absent is no error.
  virtual void remove(const ObjectName& name, Call& call) = 0;

  // Makes the place itself if it is missing, for a new volume or member. Never called otherwise.
  // A bucket or container is only checked.
  virtual void create(Call& call) = 0;
  // Nothing if the backend cannot tell.
  virtual std::optional<Space> space(Call& /*call*/) { return std::nullopt; }
  // Whether its puts cross a network or are paced. Does not block, and may know only after a put.
  virtual bool is_remote() const { return false; }
  // The earlier versions of its objects; null if this kind of backend never has any.
  virtual VersionStore* versions() { return nullptr; }
};

// The folder of a volume's markers. An unmounted mount point looks like an empty directory, so a
// directory backend that holds nothing here is offline: it answers kUnavailable, never kNotFound,
// and stores nothing. Only after create() does it take objects without a marker. Listing this
// folder itself is always answered.
constexpr std::string_view kMarkerFolder = "marker";

}  // namespace strewfs

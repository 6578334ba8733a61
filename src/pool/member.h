#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "pool/runtime.h"

// The pool turns backends, whose calls may fail or hang, into members that the layers above can ask
// side by side and with a deadline. It knows nothing of what objects hold. A call takes this way:
//
//   RequestGroup    starts calls on several members, and hands out their outcomes as they come
//   CallQueue       one for each member: threads by IoClass, and the timeout on silence
//   MeteredBackend  passes the call to the Backend, and tells BackendHealth how it went
//
// A member is in one of these states:
//
//   offline   at first, and after silence or an outage, until its marker has been checked
//   online    it is read and written
//   blocked   online, but full or refusing: it is read, and a WriteBlock keeps stripes away
//
// CallQueue, BackendHealth and WriteBlock each have a mutex, and none is held across a backend
// call. Only the last two nest, in that order.
namespace strewfs {

// A backend's identity, drawn at random and kept in its marker.
enum class MemberId : std::uint64_t { kNone = 0 };  // NOLINT(performance-enum-size)

// Where a member keeps shares, which is all of its file data.
constexpr std::string_view kShareFolder = "data/";

struct MemberReport {
  bool online = false;
  bool full = false;            // it has said so, or reports too little space for a write
  bool refuses_writes = false;  // for another reason, though it answers reads
  std::string problem;          // why it is offline, full or refusing
  // Grows whenever it may have missed an object that it would take now.
  std::uint64_t setbacks = 0;
  Duration latency{};  // of recent small requests
  std::uint64_t gets = 0, puts = 0, lists = 0, removes = 0, errors = 0;
  std::uint64_t bytes_read = 0, bytes_written = 0;
  std::uint64_t share_gets = 0, share_bytes_read = 0;  // the part of the above that is file data
  std::optional<Space> space;
};

// Each kind of call has threads of its own on a member, so that none waits behind another kind.
enum class IoClass : std::uint8_t { kSmall, kRead, kReadAhead, kUpload };

// What the config says of where a backend lies.
struct Hosting {
  // Backends with the same fail, and may collude, together. Empty for one that is on its own.
  std::string provider;
  std::string storage;  // equal for backends that may draw on the same space; empty for none
  std::optional<std::uint64_t> capacity_bytes;
};

class CallQueue;
class BackendHealth;

// A backend in use: its own threads, its health and its counters. Calls go through a RequestGroup.
// It starts offline, and goes offline again when a call fails with kUnavailable or kDenied or
// stays silent for `timeout`. Only whoever has checked its marker brings it online. One that fails
// only its writes stays online, under a WriteBlock. Thread-safe.
class Member {
 public:
  Member(std::string name, std::shared_ptr<Backend> backend, Duration timeout,
         const Runtime& runtime, const Hosting& hosting = {});
  ~Member();

  const std::string& name() const;
  MemberId id() const;  // kNone until its marker has been read
  // Equal for members at one provider, and larger than any index.
  std::uint64_t provider() const { return provider_; }
  void set_provider(const std::string& provider);
  void set_provider(std::uint64_t provider) { provider_ = provider; }
  bool online() const;
  // Whether it is online, and a commit is worth sending to it.
  bool takes_commits() const;
  MemberReport report() const;

  // Who has taken over from it, and gets the shares that are still addressed to it; else kNone.
  MemberId successor() const { return successor_; }

  void set_successor(MemberId id) { successor_ = id; }
  void set_online(MemberId id);
  void set_offline(const std::string& problem);
  // Starts a probe if it is online and its WriteBlock has one due. Does not wait.
  void probe_if_due(std::uint64_t share_bytes = 0);

  // For the rest of the store.
  BackendHealth& health() const { return *health_; }
  CallQueue& calls() const { return *calls_; }

 private:
  friend class RequestGroup;
  const Runtime runtime_;
  // Shared with calls, which may outlive the member.
  std::shared_ptr<BackendHealth> health_;
  std::shared_ptr<CallQueue> calls_;
  std::unique_ptr<Executor> threads_;
  std::atomic<std::uint64_t> provider_;
  std::atomic<MemberId> successor_ = MemberId::kNone;
};

// The backends of a config, in its order. One thread at a time may change the list while others
// walk it: each walk sees one version of it, and a Member lives as long as the list, in it or not.
// Indexes hold only while it does not change.
class Members {
 public:
  using List = std::vector<std::shared_ptr<Member>>;
  struct End {
    friend bool operator==(const std::shared_ptr<Member>* place, End) { return *place == nullptr; }
  };

  Members() { assign({}); }
  explicit Members(List list) { assign(std::move(list)); }

  const std::shared_ptr<Member>* begin() const { return current_.load()->data(); }
  static End end() { return {}; }
  std::size_t size() const { return current_.load()->size() - 1; }
  const std::shared_ptr<Member>& operator[](std::size_t index) const { return begin()[index]; }
  const std::shared_ptr<Member>& back() const { return (*this)[size() - 1]; }
  List list() const;

  // How many members the volume has, whether or not they are listed; 0 until that is known.
  std::size_t volume_size() const { return volume_size_; }
  void note_volume_size(std::size_t count) const { volume_size_ = count; }

  void assign(List list);
  void push_back(std::shared_ptr<Member> member);

 private:
  std::vector<std::unique_ptr<const List>> versions_;  // each ends in a null
  std::atomic<const List*> current_ = nullptr;
  mutable std::atomic<std::size_t> volume_size_ = 0;
};

// Null if no backend has shown that id.
Member* find_member(const Members& members, MemberId id);

// How many whole providers may be lost while `needed` shares remain, given the provider of each
// share. Negative if they are too few as it is.
int losses_survived(const std::vector<std::uint64_t>& providers, int needed);

}  // namespace strewfs

#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "store/member.h"

namespace strewfs {

// How long a member takes over a small read.
struct Latency {
  Duration typical{};
  bool settled = false;  // false: from so few requests that it may be chance
};

// What is known of one backend's health, speed and space. Thread-safe.
class Vitals {
 public:
  Vitals(std::string name, Clock& clock) : name_(std::move(name)), clock_(clock) {}

  const std::string& name() const { return name_; }
  MemberId id() const { return id_; }
  bool online() const { return online_; }
  // Whether it is known to be no member of the volume, or not yet.
  bool is_outsider() const { return is_outsider_; }
  bool full() const;
  std::optional<Space> space() const;
  Latency latency() const;
  MemberReport report() const;

  void set_online(MemberId id);
  void set_offline(const std::string& problem);
  void set_outsider(const std::string& problem);
  void set_space(Space space);
  void set_full(const std::string& problem);
  void clear_full();

  void count_get(const ObjectName& name, std::uint64_t size_bytes, Duration took);
  void count_put(std::uint64_t size_bytes);
  void count_list();
  void count_remove();
  void count_error();
  // A read was still unanswered after `waited`, when other backends had given its bytes. That
  // outweighs all earlier requests.
  void note_overtaken(Duration waited);

 private:
  static constexpr std::size_t kSampleCount = 8;

  void add_sample(Duration took);

  const std::string name_;
  Clock& clock_;
  std::atomic<MemberId> id_ = MemberId::kNone;
  std::atomic<bool> online_ = false;
  std::atomic<bool> is_outsider_ = false;
  std::atomic<Instant> full_until_ = Instant::min();

  mutable std::mutex mutex_;
  MemberReport tally_{.problem = "its marker has not been read yet"};
  std::string full_problem_;
  std::array<Duration, kSampleCount> samples_{};
  std::size_t samples_taken_ = 0;
};

}  // namespace strewfs

#include "tests/simulation/idle_spell.h"

#include <deque>
#include <set>

namespace strewfs::simulation {
namespace {

constexpr Duration kIdleTick = std::chrono::seconds(4);
constexpr std::size_t kRequestsInAMinute = 3;

class BudgetCheck {
 public:
  explicit BudgetCheck(Clock& clock) : clock_(clock) {}

  void count(const Request& request) {
    if (request.verb == Verb::kGet && request.name.starts_with(kMarkerFolder)) {
      has_news_ |= markers_.emplace(request.name).second;
    }
    std::deque<Instant>& times = times_[&request.provider];
    times.push_back(clock_.now());
    while (times.back() - times.front() > std::chrono::minutes(1)) times.pop_front();
    if (request.verb == Verb::kPut || request.verb == Verb::kRemove) {
      breach_ = fmt::format("changes {} on {}", request.name, request.provider.name);
    } else if (times.size() > kRequestsInAMinute) {
      breach_ = fmt::format("makes {} requests in a minute to {}, the last for {}", times.size(),
                            request.provider.name, request.name);
    }
  }

  void start_afresh() {
    times_.clear();
    breach_.clear();
    has_news_ = false;
  }

  // Whether it has read a marker for the first time, as it must after another machine's change.
  bool has_news() const { return has_news_; }

  const std::string& breach() const { return breach_; }

 private:
  Clock& clock_;
  std::map<const Provider*, std::deque<Instant>> times_;
  std::set<ObjectName> markers_;
  bool has_news_ = false;
  std::string breach_;
};

// What a job has moved may wait for the next timed commit.
std::tuple<CommitId, bool, std::vector<Member*>> progress_of(Daemon& daemon) {
  const bool is_all_published = daemon.vfs().catalog().branch_state().is_empty;
  return {head_of(daemon).id, is_all_published, daemon.metadata().replicas().online()};
}

}  // namespace

Duration spend_idle(World& world, Machine& machine, Duration length) {
  BudgetCheck check(world.clock);
  Duration counted{};
  const auto hook = std::exchange(world.network.before_call, [&](const Request& request) {
    if (&request.line == machine.line.get()) check.count(request);
  });
  world.work(machine, "idle spell", [&](Daemon& daemon) {
    for (Duration left = length; left > Duration(); left -= kIdleTick) {
      const bool was_idle = daemon.activity().is_idle();
      const auto before = progress_of(daemon);
      world.clock.sleep_for(kIdleTick);
      daemon.run_periodic_tasks(/*may_idle=*/true);
      daemon.status();
      if (!was_idle || !daemon.activity().is_idle() || progress_of(daemon) != before ||
          check.has_news()) {
        check.start_afresh();
      } else if (!check.breach().empty()) {
        return world.journal.violate("idle machine {} {}", machine.number, check.breach());
      } else {
        counted += kIdleTick;
      }
    }
  });
  world.network.before_call = hook;
  return counted;
}

}  // namespace strewfs::simulation

#pragma once

#include <functional>
#include <set>
#include <span>

#include "tests/simulation/member_change.h"
#include "tests/simulation/world.h"

namespace strewfs::simulation {

class Simulation;

// One thing that can happen. A feature joins the simulation as one more row of a table of these.
struct Action {
  // What the machine that it is given must be doing.
  enum class On : std::uint8_t { kAny, kIdle, kRunning, kWriter, kReader };

  std::uint64_t weight;
  On on;
  void (*run)(Simulation&, Machine&);
};

std::span<const Action> everyday_actions();
std::span<const Action> fault_actions();
std::span<const Action> hardship_actions();
std::span<const Action> disk_actions();
std::span<const Action> job_actions();
std::span<const Action> snapshot_actions();
std::span<const Action> administration_actions();

// Each arms an interruption for some call to come: a crash; or that or any other fault.
void plan_crash(Simulation& run);
void plan_any_fault(Simulation& run);
// For a job of few calls.
void plan_crash_soon(Simulation& run);
// Arms a crash for one of the next few calls that store or remove a share.
void plan_crash_at_a_share(Simulation& run);

// Random actions on a World, and then a recovery from the backends alone. All follows from the
// seed.
//
// Faults stay within what a volume promises to survive. In a *harsh* run, `parity` providers suffer
// every fault, lasting damage included, and the others none. In the other runs all providers suffer
// passing faults, at once too. In both, processes crash, sleep and lose their line at any call.
class Simulation : public World {
 public:
  explicit Simulation(const Options& options);

  // The journal has the outcome.
  void run();

  // One action, on a machine that is not in the middle of another.
  void step();
  // Runs `interruption` in the middle of some call to come. While it returns false, it is offered
  // the next call.
  void interrupt(std::function<bool(Machine&, const Request&)> interruption);
  // The same, from the very next call on.
  void interrupt_now(std::function<bool(Machine&, const Request&)> interruption);
  // Ends the processes that have crashed in a call, once it has returned.
  void reap();
  // Whether some machine is suspended in a call.
  bool is_amid_call() const;
  void end_passing_faults();
  // Ends every passing fault, and insists that the volume can then be written. Returns the writer;
  // null if too many markers are damaged for there to be one. It finishes any change of members.
  Machine* settle();
  // With the frail providers gone, on a machine that has never seen the volume.
  void check_from_backends_alone();

  const bool harsh;
  // Whether the check of `status` after each step looks at the backends. That tells the daemon of
  // each fault before it meets it, so most runs ask only what the daemon knows.
  const bool status_looks;
  std::vector<Provider*> frail;  // those that suffer faults
  void choose_frail();
  std::set<Provider*> unmarked;  // those whose marker may be damaged
  bool damaged = false;          // since the frail were chosen
  // Of all that the policies have had. No more than the least are frail.
  int least_parity = layout.parity;
  int most_parity = layout.parity;
  bool has_shrunk = false;             // so old stripes may want more backends than there are
  std::optional<MemberChange> change;  // that is under way
  std::uint64_t step_count = 0;

 private:
  void on_call(const Request& request);
  bool can_have_quorum() const;
  Machine* insist_on_writer();

  std::vector<Action> actions_;
  std::function<bool(Machine&, const Request&)> interruption_;
  std::uint64_t calls_until_interruption_ = 0;
  bool counts_only_changes_ = false;  // since a long job's calls are mostly reads
};

}  // namespace strewfs::simulation

#pragma once

#include <functional>
#include <set>
#include <span>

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
  void mend_line(Machine& machine);
  // Ends every passing fault, and insists that the volume can then be written. Returns the writer;
  // null if too many markers are damaged for there to be one.
  Machine* settle();
  // With the frail providers gone, on a machine that has never seen the volume.
  void check_from_backends_alone();

  const bool harsh;
  std::vector<Provider*> frail;  // those that suffer faults
  void choose_frail();
  std::set<Provider*> unmarked;  // those whose marker may be damaged
  bool damaged = false;          // since the frail were chosen

 private:
  void on_call(const Request& request);
  bool can_have_quorum() const;

  std::vector<Action> actions_;
  std::function<bool(Machine&, const Request&)> interruption_;
  std::uint64_t calls_until_interruption_ = 0;
};

}  // namespace strewfs::simulation

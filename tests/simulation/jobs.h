#pragma once

#include <functional>
#include <string>

#include "jobs/scrub/scrub.h"
#include "tests/simulation/simulation.h"

// How the simulation runs a maintenance command, and the commands that several actions need.
namespace strewfs::simulation {

struct Job {
  std::string name;
  std::function<void(Daemon&, const Progress&)> run;
  bool commits = true;
};

Job maintenance_job(std::string name, Daemon::Maintenance run);

// Notes "NAME completed" or "NAME crashed", if it is either.
void note_outcome(Simulation& run, const Machine& machine, std::string_view name,
                  const Failure& failure);

// Often with a fault in the middle, or with edits and commits between its steps. The machine may
// have crashed afterwards.
Failure try_job(Simulation& run, Machine& machine, const Job& job);
// For the writer that `settle` gave: a failure breaks a promise. True if there is none.
bool insist_on_job(Simulation& run, Machine& writer, const Job& job);
// Tries it, and sometimes holds it to the promise that it can be killed and run again.
void try_and_repeat(Simulation& run, Machine& machine, const Job& job);

// Whether nothing but passing faults can stand in a command's way.
bool is_in_order(const Simulation& run);

void delete_flawed_snapshots(Simulation& run, Machine& writer);

// Holds a report against what has happened to the providers.
void check_report(Simulation& run, const ScrubReport& report, bool all_answer);
ScrubReport check_by_scrub(Simulation& run);

// Repairs, and believes scrub: if that finds the volume whole, other providers become the frail
// ones. Returns whether it does.
bool heal(Simulation& run, Machine& writer);

}  // namespace strewfs::simulation

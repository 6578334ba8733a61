#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "cli/bench/experiments.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

std::string table_names() {
  std::vector<std::string> names;
  for (const bench::Experiment& experiment : bench::all_experiments()) {
    names.emplace_back(experiment.name);
  }
  return join(names, ", ");
}

std::vector<bench::Experiment> choose(const std::vector<std::string>& names) {
  std::vector<bench::Experiment> experiments = bench::all_experiments();
  for (const std::string& name : names) {
    if (std::ranges::count(experiments, name, &bench::Experiment::name) == 0) {
      fail(Fault::kUsage, "there is no benchmark \"{}\"; choose from {}", name, table_names());
    }
  }
  std::erase_if(experiments, [&](const bench::Experiment& experiment) {
    return !names.empty() && std::ranges::count(names, experiment.name) == 0;
  });
  return experiments;
}

ExitCode run_bench(const Arguments& arguments) {
  const bench::Effort effort =
      arguments.has("--quick")
          ? bench::Effort{.object_bytes = 256 * kKiB, .data_counts = {2, 8}, .rounds = 1}
          : bench::Effort{.object_bytes = 4 * kMiB, .data_counts = {2, 4, 8, 16, 32}, .rounds = 5};
  const bool json = arguments.has("--json");
  std::vector<bench::Table> tables;
  for (const bench::Experiment& experiment : choose(arguments.values("TABLE"))) {
    tables.push_back(experiment.run(effort));
    tables.back().name = experiment.name;
    if (json) continue;
    fmt::print("{}{}", tables.size() > 1 ? "\n" : "", to_text(tables.back()));
    std::fflush(stdout);
  }
  if (json) fmt::print("{}\n", to_json(tables));
  return ExitCode::kFine;
}

}  // namespace

Verb bench_verb() {
  return {"bench",
          "Measure the schemes on this CPU",
          {{"[TABLE...]", "Only these, of: " + table_names()},
           {"--quick", "Small objects and few rounds: a check that all runs, with rough figures"},
           {"--json", "Print JSON"}},
          run_bench};
}

}  // namespace strewfs

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/past_arguments.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

ExitCode list_points(const Arguments& arguments) {
  const Json result = run_on_volume(arguments.value("VOLUME"), {{"command", "history-list"}},
                                    open_options(arguments, OpenOptions::Access::kRead));
  if (arguments.has("--json")) {
    print_json(result);
    return ExitCode::kFine;
  }
  for (const Json& point : result["points"]) {
    fmt::print("{}  {:>10}  {}\n", format_time(point["time"]), format_size(point["bytes"]),
               point["name"].get<std::string>());
  }
  if (result["history_keep_seconds"].is_null()) {
    fmt::print(stderr, "The volume keeps no history; `history: 30d` in its config starts one.\n");
  }
  return ExitCode::kFine;
}

ExitCode drop_history(const Arguments& arguments) {
  if (arguments.has("--before") == arguments.has("--all")) {
    fail(Fault::kUsage, "say which points are to go: either --before TIME or --all");
  }
  Json request = {{"command", "history-drop"}, {"dry_run", arguments.has("--dry-run")}};
  if (arguments.has("--before")) request["before"] = moment_in(arguments, "--before");
  const Json result =
      run_on_volume(arguments.value("VOLUME"), request, administration_options(arguments));
  if (arguments.has("--json")) {
    print_json(result);
  } else {
    fmt::print("{} {} of history; `strewfs gc` frees what only history held.\n",
               result["dry_run"] ? "Would drop" : "Dropped",
               count_of(result["dropped"].size(), "point"));
  }
  return ExitCode::kFine;
}

}  // namespace

Verb history_list_verb() {
  return {"history list", "List the points of history, oldest first",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"--json", "Print the result as JSON"}}),
          list_points};
}

Verb history_drop_verb() {
  return {"history drop", "Delete points of history before their time, to free space",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"--before TIME", "Those that had been superseded by then"},
                          {"--all", "All of them"},
                          {"--dry-run", "Only say what would be done"},
                          {"--json", "Print the result as JSON"}}),
          drop_history};
}

}  // namespace strewfs

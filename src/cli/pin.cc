#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

ExitCode run_pin(const Arguments& arguments) {
  const Json report = run_on_path(arguments.value("PATH"), "pin");
  if (arguments.has("--json")) {
    print_json(report);
  } else {
    fmt::print("{} is kept on this machine: {}.\n", report["path"].get<std::string>(),
               format_size(report["size_bytes"]));
  }
  return ExitCode::kFine;
}

ExitCode run_unpin(const Arguments& arguments) {
  const Json report = run_on_path(arguments.value("PATH"), "unpin");
  if (arguments.has("--json")) {
    print_json(report);
  } else if (report["removed_pins"] == 0) {
    fmt::print("Nothing is pinned at or under {}.\n", report["path"].get<std::string>());
  } else {
    fmt::print("Removed {}.\n", count_of(report["removed_pins"], "pin"));
  }
  return ExitCode::kFine;
}

}  // namespace

Verb pin_verb() {
  return {"pin",
          "Keep a file or folder on this machine, and return once it is here",
          {{"PATH", "A file or directory in a mounted volume"}, {"--json", "Print JSON"}},
          run_pin};
}

Verb unpin_verb() {
  return {"unpin",
          "Stop keeping a file or folder on this machine",
          {{"PATH", "A pin, or a directory above pins"}, {"--json", "Print JSON"}},
          run_unpin};
}

}  // namespace strewfs

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/past_arguments.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

ExitCode run_versions(const Arguments& arguments) {
  const PathInMount file = locate_entry(arguments.value("PATH"));
  const Json report = run_on_mount(
      file.mount_point, {{"command", "versions"}, {"path", to_hex(as_bytes(file.path))}});
  if (arguments.has("--json")) {
    print_json(report);
    return ExitCode::kFine;
  }
  for (const Json& version : report["versions"]) {
    std::vector<std::string> places;
    if (!version["snapshot"].is_null()) places.push_back(version["snapshot"]);
    if (version["current"]) places.emplace_back("(current)");
    fmt::print("{}  {:>10}  {}\n", format_time(version["modified"]),
               version["directory"] ? "directory" : format_size(version["size_bytes"]),
               join(places, " "));
  }
  return ExitCode::kFine;
}

}  // namespace

Verb versions_verb() {
  return {"versions",
          "List a file's versions, each with a snapshot or point of history that has it",
          {{"PATH", "A file in a mounted volume, which may have been deleted"},
           {"--json", "Print JSON"}},
          run_versions};
}

}  // namespace strewfs

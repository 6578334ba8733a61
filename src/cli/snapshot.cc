#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

Json run_named(const Arguments& arguments, std::string_view command) {
  return run_on_volume(arguments.value("VOLUME"),
                       {{"command", command},
                        {"name", to_hex(as_bytes(arguments.value("NAME")))},
                        {"dry_run", arguments.has("--dry-run")}},
                       administration_options(arguments));
}

ExitCode create(const Arguments& arguments) {
  const Json snapshot = run_named(arguments, "snapshot-create");
  if (arguments.has("--json")) {
    print_json(snapshot);
  } else {
    fmt::print("Made the snapshot {}, of {}.\n", snapshot["name"].get<std::string>(),
               format_size(snapshot["bytes"]));
  }
  return ExitCode::kFine;
}

ExitCode list(const Arguments& arguments) {
  const Json result = run_on_volume(arguments.value("VOLUME"), {{"command", "snapshot-list"}},
                                    open_options(arguments, OpenOptions::Access::kRead));
  if (arguments.has("--json")) {
    print_json(result);
    return ExitCode::kFine;
  }
  for (const Json& snapshot : result["snapshots"]) {
    fmt::print("{}  {:>10}  {}\n", format_time(snapshot["time"]), format_size(snapshot["bytes"]),
               snapshot["name"].get<std::string>());
  }
  return ExitCode::kFine;
}

ExitCode erase(const Arguments& arguments) {
  const Json snapshot = run_named(arguments, "snapshot-delete");
  if (arguments.has("--json")) {
    print_json(snapshot);
  } else {
    fmt::print("{} the snapshot {}; `strewfs gc` frees what only it held.\n",
               snapshot["dry_run"] ? "Would delete" : "Deleted",
               snapshot["name"].get<std::string>());
  }
  return ExitCode::kFine;
}

ExitCode diff(const Arguments& arguments) {
  const Json result = run_on_volume(arguments.value("VOLUME"),
                                    {{"command", "snapshot-diff"},
                                     {"name", to_hex(as_bytes(arguments.value("NAME")))},
                                     {"other", to_hex(as_bytes(arguments.value("LATER")))}},
                                    open_options(arguments, OpenOptions::Access::kRead));
  if (arguments.has("--json")) {
    print_json(result);
    return ExitCode::kFine;
  }
  for (const Json& change : result["changes"]) {
    fmt::print("{:9} {}\n", change["change"].get<std::string>(), change["path"].get<std::string>());
  }
  for (const std::string note : result["notes"]) fmt::print(stderr, "Note: {}.\n", note);
  if (!result["complete"]) {
    fmt::print(stderr, "More paths differ; `diff -rq` in .strewfs-history names them all.\n");
  }
  return ExitCode::kFine;
}

}  // namespace

Verb snapshot_create_verb() {
  return {"snapshot create", "Keep the present state of the whole volume",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"[NAME]", "By default, the time in UTC"},
                          {"--json", "Print the result as JSON"}}),
          create};
}

Verb snapshot_list_verb() {
  return {"snapshot list", "List the snapshots, oldest first",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"--json", "Print the result as JSON"}}),
          list};
}

Verb snapshot_delete_verb() {
  return {"snapshot delete", "Delete a snapshot",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"NAME", "The snapshot"},
                          {"--dry-run", "Only say what would be done"},
                          {"--json", "Print the result as JSON"}}),
          erase};
}

Verb snapshot_diff_verb() {
  return {"snapshot diff", "List the paths that have changed since a snapshot",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"NAME", "A snapshot or point of history"},
                          {"[LATER]", "Another; by default, the present"},
                          {"--json", "Print the result as JSON"}}),
          diff};
}

}  // namespace strewfs

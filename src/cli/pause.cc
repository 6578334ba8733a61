#include <nlohmann/json.hpp>

#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

ExitCode run_pause(const Arguments& arguments) {
  const Json report =
      run_on_mount(require_mount_point(arguments.value("DIR")), {{"command", "pause"}});
  fmt::print("Paused until `strewfs resume`, or the next mount.\n");
  if (report["fsync_uploads"]) {
    fmt::print(
        "An fsync still uploads, and so do writes once memory is full; under `durability: local` "
        "neither does.\n");
  }
  return ExitCode::kFine;
}

ExitCode run_resume(const Arguments& arguments) {
  run_on_mount(require_mount_point(arguments.value("DIR")), {{"command", "resume"}});
  return ExitCode::kFine;
}

}  // namespace

Verb pause_verb() {
  return {"pause", "Stop uploads and upkeep for now", {{"DIR", "The mount point"}}, run_pause};
}

Verb resume_verb() {
  return {"resume", "Go on with uploads and upkeep", {{"DIR", "The mount point"}}, run_resume};
}

}  // namespace strewfs

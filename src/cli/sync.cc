#include <nlohmann/json.hpp>

#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

ExitCode run_sync(const Arguments& arguments) {
  run_on_mount(require_mount_point(arguments.value("DIR")),
               {{"command", "sync"}, {"everywhere", true}});
  return ExitCode::kFine;
}

}  // namespace

Verb sync_verb() {
  return {
      "sync", "Return once everything is on the backends", {{"DIR", "The mount point"}}, run_sync};
}

}  // namespace strewfs

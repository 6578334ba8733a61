#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "daemon/recovery.h"

namespace strewfs {
namespace {

void print_recovery(const Recovery& recovery, bool dry_run) {
  const std::string survivors = printable(join(recovery.survivors, ", "));
  const std::string lost = printable(join(recovery.lost, ", "));
  if (recovery.had_quorum) {
    fmt::print("The volume has its quorum ({}), so there is nothing to recover.\n", survivors);
  } else {
    fmt::print("The volume {} on from {}, as of {}, without {}.\n", dry_run ? "would go" : "goes",
               survivors, format_time(recovery.last_commit.seconds), lost);
  }
  if (recovery.may_lack_commits) {
    fmt::print("Later changes may have reached only the lost backends.\n");
  }
  if (!recovery.lost.empty()) {
    fmt::print("Next, run `strewfs backend replace` or `remove` for {}.\n", lost);
  }
}

ExitCode run_recover(const Arguments& arguments) {
  const bool dry_run = arguments.has("--dry-run");
  const Recovery recovery = recover_volume(load_config(arguments.value("CONFIG")),
                                           administration_options(arguments), dry_run);
  if (arguments.has("--json")) {
    print_json({{"dry_run", dry_run},
                {"had_quorum", recovery.had_quorum},
                {"survivors", recovery.survivors},
                {"lost", recovery.lost},
                {"last_commit", recovery.last_commit.seconds},
                {"may_lack_commits", recovery.may_lack_commits}});
  } else {
    print_recovery(recovery, dry_run);
  }
  return ExitCode::kFine;
}

}  // namespace

Verb recover_verb() {
  return {"recover", "Re-form a volume that has lost its quorum for good",
          with_overrides({{"CONFIG", "The config file"},
                          {"--dry-run", "Only say what would be done"},
                          {"--json", "Print the result as JSON"}}),
          run_recover};
}

}  // namespace strewfs

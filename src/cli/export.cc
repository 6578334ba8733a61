#include "jobs/export/export.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "daemon/daemon.h"
#include "daemon/unsent.h"

namespace strewfs {
namespace {

void print_export(const ExportReport& report, const Unsent& unsent, std::uint64_t fetched_bytes,
                  bool as_json) {
  Json losses = Json::array();
  for (const ExportReport::Loss& loss : report.losses) {
    losses.push_back({{"path", printable(loss.path)}, {"reason", printable(loss.reason)}});
    if (!as_json) fmt::print("not saved: {}: {}\n", printable(loss.path), printable(loss.reason));
  }
  Json problems = Json::array();
  for (const std::string& problem : unsent.problems) {
    problems.push_back(printable(problem));
    if (!as_json) fmt::print("not exported: {}\n", printable(problem));
  }
  if (as_json) {
    print_json({{"entries", report.entries},
                {"bytes", report.bytes},
                {"fetched_bytes", fetched_bytes},
                {"losses", std::move(losses)},
                {"pending_bytes", unsent.bytes},
                {"problems", std::move(problems)}});
  } else {
    fmt::print("Exported {}, and copied {}.\n", count_of(report.entries, "item"),
               format_size(report.bytes));
  }
}

// An export reads the backends, and so lacks what only this machine has.
Unsent find_left_out(Daemon& daemon) {
  Unsent unsent = daemon.unsent();
  // A mount counts the journals too.
  if (const std::uint64_t pending = pending_in_mount(daemon.config()); pending > unsent.bytes) {
    unsent.problems.push_back(fmt::format(
        "{} of changes are only on this machine, in the running mount; run `strewfs sync` first",
        format_size(pending - unsent.bytes)));
    unsent.bytes = pending;
  }
  return unsent;
}

ExitCode run_export(const Arguments& arguments) {
  OpenOptions options = open_options(arguments, OpenOptions::Access::kRead);
  options.snapshot = snapshot_in(arguments);
  options.as_of = as_of_in(arguments);
  Daemon daemon(load_config(arguments.value("CONFIG")), options);
  ExportReport report;
  Unsent unsent;
  {
    ProgressLine line;
    daemon.look(line.sink(), [&](Metadata& metadata, StripeStore&, const Progress& progress) {
      report = export_tree(daemon.vfs(), arguments.value("PATH"), arguments.value("DEST"), progress,
                           {.backends = BackendDirectories(daemon.config()),
                            .ledger_directory = daemon.config().state_dir + "/exports",
                            .ledger_key = metadata.volume().keys().local,
                            .snapshot = options.snapshot});
      if (options.snapshot.empty() && !options.as_of) unsent = find_left_out(daemon);
    });
  }
  daemon.close();
  std::uint64_t fetched_bytes = 0;
  for (const auto& member : daemon.members()) fetched_bytes += member->report().bytes_read;
  print_export(report, unsent, fetched_bytes, arguments.has("--json"));
  if (report.losses.empty()) return unsent.problems.empty() ? ExitCode::kFine : ExitCode::kReduced;
  return std::ranges::any_of(report.losses, &ExportReport::Loss::is_unreadable)
             ? ExitCode::kUnreadable
             : ExitCode::kFailed;
}

}  // namespace

Verb export_verb() {
  return {"export",
          "Copy files out without mounting, saving what can be saved",
          {{"CONFIG", "The config file"},
           {"PATH", "A file or directory in the volume; / for all"},
           {"DEST", "Where the copy goes"},
           {"--snapshot NAME", "Copy from this snapshot"},
           {"--as-of TIME", "Copy the files of that time, from the providers' versions"},
           {"--accept-rollback", "Read a state older than this machine has seen"},
           {"--json", "Print the result as JSON"}},
          run_export};
}

}  // namespace strewfs

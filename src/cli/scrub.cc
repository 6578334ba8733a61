#include <nlohmann/json.hpp>

#include "cli/findings.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

Json fetch_report(const Arguments& arguments) {
  try {
    return run_on_volume(arguments.value("VOLUME"), check_request("scrub", arguments),
                         open_options(arguments, OpenOptions::Access::kRead));
  } catch (const Error& error) {
    if (error.fault() != Fault::kUnavailable && error.fault() != Fault::kCorrupt) throw;
    return report_unopened(arguments.value("VOLUME"), error);
  }
}

std::string_view verdict_on(const Json& report) {
  if (const std::optional<std::string_view> verdict = partial_verdict_on(report)) return *verdict;
  const ExitCode code = exit_code_of(report);
  if (code == ExitCode::kFine) return "no damage";
  if (report.value("stored_data_is_whole", false)) return "no damage, but not all is stored";
  if (code == ExitCode::kReduced)
    return "redundancy is reduced; bring any absent backend back, and run `strewfs repair`";
  return "some data cannot be read; bring any absent backend back, and run `strewfs repair`";
}

ExitCode run_scrub(const Arguments& arguments) {
  const Json report = fetch_report(arguments);
  if (arguments.has("--json")) {
    print_json(report);
  } else if (report.contains("stripes")) {
    print_findings(report);
    fmt::print("{:12}{}\n", "result", verdict_on(report));
  } else {
    for (std::size_t i = 1; i < report["problems"].size(); ++i) {
      fmt::print("{:12}{}\n", "problem", report["problems"][i].get<std::string>());
    }
    fmt::print("{:12}the volume cannot be opened: {}\n", "result",
               report["problems"][0].get<std::string>());
  }
  return exit_code_of(report);
}

}  // namespace

Verb scrub_verb() {
  return {"scrub", "Verify all that the backends hold, and name damaged files", check_parameters(),
          run_scrub};
}

}  // namespace strewfs

#pragma once

#include <functional>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "jobs/export/export.h"

namespace strewfs {

// What an export has done and lost so far.
class ExportTally {
 public:
  explicit ExportTally(const Progress& progress) : progress_(progress) {}

  // Notes a failure of `step` as a loss of `path`. One entry's failure does not stop the others,
  // unless they would all meet it.
  void attempt(const std::string& path, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.fault() == Fault::kFull) throw;
      report.losses.push_back({path, error.what(), error.fault() == Fault::kCorrupt});
    }
  }

  void show_progress() const {
    progress_(fmt::format("{} entries and {} exported", report.entries, format_size(report.bytes)));
  }

  ExportReport report;

 private:
  const Progress& progress_;
};

}  // namespace strewfs

#include "jobs/pins/survey.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "base/wire.h"
#include "fs/posix.h"
#include "jobs/walk.h"

namespace strewfs {
namespace {

constexpr std::size_t kSurveyBatch = 256;

class PinWalk {
 public:
  PinWalk(const CatalogStore& catalog, Clock& clock, const Progress& progress,
          const PinnedFileSink& sink)
      : catalog_(catalog), clock_(clock), progress_(progress), sink_(sink) {}

  // What lies in another pin is only measured.
  void add(const Pin& pin, bool lies_in_another) {
    counts_ = !lies_in_another;
    survey.pin_bytes.push_back(0);
    if (pin.inode == InodeId::kNone) return;
    if (!pin.is_directory) return add_file(pin.inode);
    for (std::vector<InodeId> due{pin.inode}; !due.empty();) {
      const InodeId directory = due.back();
      due.pop_back();
      add_entries(directory, due);
    }
  }

  PinSurvey survey;

 private:
  void add_entries(InodeId directory, std::vector<InodeId>& due) {
    for (std::uint64_t position = 0;;) {
      const std::vector<Entry> batch = catalog_.view()->entries(directory, position, kSurveyBatch);
      take_step(1);
      for (const Entry& entry : batch) {
        if (S_ISDIR(entry.type)) due.push_back(entry.inode);
        if (S_ISREG(entry.type)) add_file(entry.inode);
      }
      if (batch.size() < kSurveyBatch) return;
      position = batch.back().position;
    }
  }

  void add_file(InodeId file) {
    bool counts = counts_;
    for (std::uint64_t offset = 0;;) {
      std::optional<Inode> inode;
      std::vector<Extent> extents;
      {
        const LiveView view = catalog_.view();
        inode = view->inode(file);
        extents = view->extents(file, {offset, UINT64_MAX - offset}, kSurveyBatch);
      }
      if (!inode) return;
      if (counts && offset == 0 && inode->links > 1) counts = linked_.insert(file).second;
      for (const Extent& extent : extents) {
        survey.pin_bytes.back() += extent.size;
        if (!counts) continue;
        survey.size_bytes += extent.size;
        survey.stripes[extent.stripe].add(extent.stored());
      }
      if (counts && sink_ && !extents.empty()) sink_(file, *inode, extents);
      take_step(1 + (extents.size() / 8));
      if (extents.size() < kSurveyBatch) return;
      offset = extents.back().range().end();
    }
  }

  // The catalog's lock is not fair, so others get their turn only in a pause.
  void take_step(std::size_t weight) {
    work_ += weight;
    if (work_ < kSurveyBatch) return;
    work_ = 0;
    progress_(fmt::format("measuring: {} so far", format_size(survey.size_bytes)));
    clock_.sleep_for(kPauseBetweenSteps);
  }

  const CatalogStore& catalog_;
  Clock& clock_;
  const Progress& progress_;
  const PinnedFileSink& sink_;
  bool counts_ = true;
  std::set<InodeId> linked_;  // the files with several names that are counted
  std::size_t work_ = 0;
};

}  // namespace

void StripeNeed::add(Range range) {
  ++extents;
  size_bytes += range.size;
  digest += std::hash<std::string>()(to_wire(range.offset, range.size));
}

PinSurvey survey_pins(const CatalogStore& catalog, const std::vector<Pin>& pins, Clock& clock,
                      const Progress& progress, const PinnedFileSink& sink) {
  PinWalk walk(catalog, clock, progress, sink);
  PinCoverage coverage(pins);
  for (const Pin& pin : pins) {
    const bool lies_in_another =
        pin.parent != InodeId::kNone &&
        coverage.of(*catalog.view(), pin.parent) == PinCoverage::Verdict::kPinned;
    walk.add(pin, lies_in_another);
  }
  return std::move(walk.survey);
}

void join_ranges(std::vector<Range>& ranges) {
  std::ranges::sort(ranges, {}, &Range::offset);
  std::vector<Range> joined;
  for (const Range range : ranges) {
    if (joined.empty() || joined.back().end() < range.offset) joined.push_back(range);
    joined.back().size = std::max(joined.back().end(), range.end()) - joined.back().offset;
  }
  ranges = std::move(joined);
}

NeededRanges needed_in(const CatalogStore& catalog, PinCoverage& coverage, StripeNumber stripe) {
  NeededRanges needed;
  walk_extents_in(catalog, stripe, [&](const std::vector<Extent>& batch) {
    for (const Extent& extent : batch) {
      if (coverage.of(*catalog.view(), extent.inode) != PinCoverage::Verdict::kPinned) continue;
      needed.need.add(extent.stored());
      needed.ranges.push_back(extent.stored());
    }
    join_ranges(needed.ranges);
  });
  return needed;
}

}  // namespace strewfs

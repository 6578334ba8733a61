#include "jobs/pins/coverage.h"

#include <algorithm>

namespace strewfs {
namespace {

constexpr std::size_t kMaxKnownVerdicts = 4096;

}  // namespace

PinCoverage::PinCoverage(const std::vector<Pin>& pins) {
  for (const Pin& pin : pins) {
    pinned_.insert(pin.inode);
    names_.emplace(pin.parent, pin.name());
    if (!pin.is_directory) folders_of_files_.insert(pin.parent);
  }
}

PinCoverage::Verdict PinCoverage::of(const CatalogView& catalog, InodeId file) {
  if (pinned_.contains(file)) return Verdict::kPinned;
  const std::uint64_t last_number = catalog.counters().last_number;
  if (std::exchange(last_number_, last_number) != last_number ||
      known_.size() > kMaxKnownVerdicts) {
    known_.clear();
  }
  if (const auto known = known_.find(file); known != known_.end()) return known->second;
  Verdict verdict = Verdict::kOutside;
  for (const Entry& entry : catalog.entries_of(file)) {
    if (folders_of_files_.contains(entry.parent)) verdict = Verdict::kNear;
    verdict = std::max(verdict, of_entry(catalog, entry));
    if (verdict == Verdict::kPinned) break;
  }
  return known_[file] = verdict;
}

PinCoverage::Verdict PinCoverage::of_entry(const CatalogView& catalog, Entry entry) {
  for (Verdict verdict = Verdict::kOutside;;) {
    if (pinned_.contains(entry.parent)) return Verdict::kPinned;
    if (names_.contains({entry.parent, entry.name})) verdict = Verdict::kNear;
    std::optional<Entry> above =
        entry.parent == InodeId::kRoot ? std::nullopt : catalog.entry_of(entry.parent);
    if (!above) return verdict;
    entry = std::move(*above);
  }
}

}  // namespace strewfs

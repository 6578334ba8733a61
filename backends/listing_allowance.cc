#include "backends/listing_allowance.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kBytesPerListedEntry = 128;
// The folders within a folder are listed side by side, and so share the memory.
constexpr std::uint64_t kInnerFoldersAtOnce = 8;
// A listing has this many timeouts to begin with, and earns one more for every so many entries.
constexpr std::int64_t kFirstTimeouts = 4;
constexpr std::uint64_t kEntriesPerTimeout = 256;

}  // namespace

ListingAllowance::ListingAllowance(const ListingLimits& limits, std::string folder, Clock& clock)
    : timeout_(limits.timeout),
      folder_(std::move(folder)),
      max_entries_(limits.memory_bytes / kBytesPerListedEntry /
                   (folder_.find('/') == std::string::npos ? 1 : kInnerFoldersAtOnce)),
      clock_(clock),
      start_(clock.now()) {}

void ListingAllowance::spend(std::uint64_t entries) {
  entries_ += entries;
  if (entries_ > max_entries_) {
    fail(Fault::kUnavailable,
         "the listing of {} has over {} entries; if the folder does hold that many, raise `memory`",
         printable(folder_), max_entries_);
  }
  const Duration elapsed = clock_.now() - start_;
  if (std::cmp_greater_equal(elapsed / timeout_ - kFirstTimeouts, entries_ / kEntriesPerTimeout)) {
    fail(Fault::kUnavailable,
         "the listing of {} does not end: it has brought only {} entries in {}", printable(folder_),
         entries_, format_duration(elapsed));
  }
}

}  // namespace strewfs

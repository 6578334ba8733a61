#include "fs/read_ahead.h"

#include <algorithm>
#include <utility>

namespace strewfs {
namespace {

constexpr std::size_t kMaxFiles = 1024;
// Below this, neighbouring reads may be chance, or a look at a file's header.
constexpr std::uint64_t kSequentialBytes = 128 * kKiB;
constexpr std::uint64_t kMaxDisorderBytes = 4 * kMiB;
constexpr std::uint64_t kWindowPerByteRead = 4;
// A reader that has seeked may do so again, and its next read would wait behind the read-ahead.
constexpr std::uint64_t kWindowPerByteReadAfterSeek = 1;

constexpr std::size_t kMaxVisits = 32;
constexpr int kFilesBeforeStripe = 4;
constexpr int kFilesBeforeNextStripe = 16;
// After such a pause the fetcher may have let the stripe go.
constexpr Duration kVisitLifetime = std::chrono::seconds(10);

}  // namespace

// The kernel sends several reads at once, and threads reorder them.
bool SequentialReaders::Stream::is_continued_by(Range read) const {
  const bool is_bulk = std::max(read_bytes, read.size) >= kSequentialBytes;
  const std::uint64_t slack = is_bulk ? std::min(2 * read.size, kMaxDisorderBytes) : 0;
  return read_bytes > 0 && read.offset <= end + slack && read.offset + slack >= end;
}

SequentialReaders::File& SequentialReaders::remember(InodeId file) {
  if (files_.size() >= kMaxFiles && !files_.contains(file)) {
    std::erase_if(files_,
                  [&](const auto& each) { return each.second.last_use + kMaxFiles / 2 < uses_; });
  }
  File& found = files_[file];
  found.last_use = ++uses_;
  return found;
}

Range SequentialReaders::on_read(InodeId file, Range read, std::uint64_t max_window_bytes) {
  auto& streams = remember(file).streams;
  auto* const stream =
      std::ranges::find_if(streams, [&](const Stream& each) { return each.is_continued_by(read); });
  if (stream == streams.end()) {
    const bool is_seek = read.offset > 0 && std::ranges::any_of(streams, &Stream::is_ahead);
    *std::ranges::min_element(streams, {}, &Stream::last_use) = {
        .end = read.end(), .read_bytes = read.size, .last_use = uses_, .follows_seek = is_seek};
    return {};
  }
  stream->end = std::max(stream->end, read.end());
  stream->read_bytes += read.size;
  stream->last_use = uses_;
  if (stream->read_bytes < kSequentialBytes) return {};

  const std::uint64_t growth =
      stream->follows_seek ? kWindowPerByteReadAfterSeek : kWindowPerByteRead;
  const std::uint64_t window = std::min(growth * stream->read_bytes, max_window_bytes);
  const std::uint64_t from = std::max(stream->fetched_end, stream->end);
  const std::uint64_t to = stream->end + window;
  if (to < from + window / 4) return {};  // few large requests cost less than many small ones
  stream->fetched_end = to;
  return {from, to - from};
}

NeighbourReaders::Advice NeighbourReaders::on_file_read(InodeId file, StripeNumber stripe,
                                                        bool in_second_half, Instant now) {
  auto visit = std::ranges::find(visits_, stripe, &Visit::stripe);
  if (visit == visits_.end()) {
    if (visits_.size() == kMaxVisits) visits_.pop_back();
    visit = visits_.insert(visits_.begin(), {.stripe = stripe});
  } else if (now - visit->last_read > kVisitLifetime) {
    *visit = {.stripe = stripe};
  }
  visit->last_read = now;
  if (std::exchange(visit->last_file, file) == file) return Advice::kNothing;
  if (++visit->files == kFilesBeforeStripe) return Advice::kFetchStripe;
  if (visit->files < kFilesBeforeNextStripe || !in_second_half) return Advice::kNothing;
  return std::exchange(visit->next_is_fetched, true) ? Advice::kNothing : Advice::kFetchNextStripe;
}

}  // namespace strewfs

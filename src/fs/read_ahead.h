#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <unordered_map>

#include "base/bytes.h"
#include "meta/schema.h"

// Guesses from past reads what will be read next. No I/O, and not thread-safe.
namespace strewfs {

// Finds those who read a file from front to back.
class SequentialReaders {
 public:
  // Takes note of a read, and returns the part of the file to fetch now; mostly none. The window
  // grows with what the reader has read, up to `max_window_bytes`.
  Range on_read(InodeId file, Range read, std::uint64_t max_window_bytes);

 private:
  struct Stream {
    std::uint64_t end = 0;  // of its furthest read
    std::uint64_t read_bytes = 0;
    std::uint64_t fetched_end = 0;
    std::uint64_t last_use = 0;
    bool follows_seek = false;  // away from bytes that were fetched ahead

    bool is_ahead() const { return fetched_end > end; }
    bool is_continued_by(Range read) const;
  };
  struct File {
    std::array<Stream, 4> streams;
    std::uint64_t last_use = 0;
  };

  File& remember(InodeId file);

  std::unordered_map<InodeId, File> files_;
  std::uint64_t uses_ = 0;
};

// Finds stripes whose small files are being read one after another.
class NeighbourReaders {
 public:
  enum class Advice : std::uint8_t { kNothing, kFetchStripe, kFetchNextStripe };

  // Takes note that a small file, which ends in `stripe`, was read to its end.
  Advice on_file_read(InodeId file, StripeNumber stripe, bool in_second_half, Instant now);

 private:
  struct Visit {
    StripeNumber stripe{};
    InodeId last_file{};
    Instant last_read;
    int files = 0;
    bool next_is_fetched = false;
  };

  std::deque<Visit> visits_;  // the newest first
};

}  // namespace strewfs

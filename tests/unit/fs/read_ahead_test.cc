// How far ahead a file is fetched.
#include "fs/read_ahead.h"

#include <gtest/gtest.h>

namespace strewfs {
namespace {

// Reads 2 MiB from `start` on, and returns how much beyond that has been asked for.
std::uint64_t fetched_beyond(SequentialReaders& readers, std::uint64_t start) {
  const std::uint64_t end = start + (2 * kMiB);
  std::uint64_t fetched_end = end;
  for (std::uint64_t offset = start; offset < end; offset += 256 * kKiB) {
    const Range ahead = readers.on_read(InodeId{2}, {offset, 256 * kKiB}, 64 * kMiB);
    fetched_end = std::max(fetched_end, ahead.end());
  }
  return fetched_end - end;
}

TEST(ReadAhead, IsShorterForAReaderWhoHasLeftSomeUnread) {
  SequentialReaders readers;
  EXPECT_GT(fetched_beyond(readers, 100 * kMiB), 4 * kMiB);
  const std::uint64_t after_seek = fetched_beyond(readers, 300 * kMiB);
  EXPECT_GE(after_seek, kMiB);
  EXPECT_LE(after_seek, 2 * kMiB);
  EXPECT_GT(fetched_beyond(readers, 0), 4 * kMiB);
}

}  // namespace
}  // namespace strewfs

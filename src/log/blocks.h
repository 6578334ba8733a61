#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keys/commit_signer.h"
#include "log/segment.h"

// Objects should be large, since each costs a request; a lookup should fetch little. So a run's
// records lie in small *blocks*, under an index of two levels:
//
//   part 1   [block ... block, group] [block ... block, group] ...   empty root
//   part 0   [block ... block, group] ...                            root
//
// A *group* lists the blocks before it, and the root of part 0 lists all groups. Each of the three
// is a Segment. An entry gives its keys, its place and its digest, so the chain of digests leads
// from the commit to every block, and each can be fetched and verified alone (Replicas::Wanted).
// An object is still one padded envelope: it shows no border, and is copied and checked as a whole.
//
// A commit's own records are laid out as part 0 is. A few records need no index, and lie in the
// root itself.
namespace strewfs {

// A block or a group is closed once its records pass this size, and where a table ends. So a lookup
// fetches nothing from a run that has no such table, or only later keys of it.
constexpr std::size_t kRunBlockBytes = 16 * kKiB;
constexpr std::size_t kRunGroupBytes = 256 * kKiB;

// Lays out the records of one run.
class BlockWriter {
 public:
  // It starts with `records`, which are as `append_record` makes them.
  explicit BlockWriter(const CommitSigner& signer, std::string records = {})
      : signer_(signer), record_bytes_(records.size()), records_(std::move(records)) {}

  // In key order.
  void add(std::string_view key, const std::optional<std::string>& value);
  std::uint64_t record_bytes() const { return record_bytes_; }
  bool is_part_full() const;
  // These two return what the object's envelope is to hold. The last is part 0, or the commit.
  std::string end_part(std::uint32_t part);
  std::string end_last_part(Segment root);

 private:
  void close_blocks(bool are_last);
  void close_group();
  Slice append(const Segment& segment);

  const CommitSigner& signer_;
  std::uint64_t record_bytes_;
  std::string records_;  // those of no block yet
  std::string body_;
  std::vector<IndexEntry> blocks_;  // those of no group yet
  std::size_t group_bytes_ = 0;     // of their records
  std::vector<IndexEntry> groups_;
};

// Tells `run` its digest and its root, from its part 0 as it is stored and as it was packed.
void describe_part_zero(Run& run, const CommitSigner& signer, std::string_view object,
                        std::string_view packed);

}  // namespace strewfs

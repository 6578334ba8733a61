#include "log/blocks.h"

#include <utility>

#include "base/wire.h"
#include "crypto/gcm.h"

namespace strewfs {
namespace {

// Up to here a lookup is cheaper with no index, since an object is padded anyway.
constexpr std::size_t kMostRecordBytesInRoot = 2 * kRunBlockBytes;
// This is a little short of a size step, so that a full part needs little padding.
constexpr std::size_t kFullBodyBytes = kPartBytes + 96 * kKiB;

// Stripes' records repeat long stretches of each other, which each block must spell out anew.
std::size_t block_bytes_for(std::string_view records) {
  const auto key = from_wire<std::string_view>(records);
  return key.starts_with(static_cast<char>(Table::kStripe)) ? 4 * kRunBlockBytes : kRunBlockBytes;
}

bool starts_in_table_of(std::string_view records, std::string_view key) {
  return !records.empty() && from_wire<std::string_view>(records).substr(0, 1) == key.substr(0, 1);
}

}  // namespace

void BlockWriter::add(std::string_view key, const std::optional<std::string>& value) {
  const std::size_t size_before = records_.size();
  append_record(records_, key, value);
  record_bytes_ += records_.size() - size_before;
  if (record_bytes_ > kMostRecordBytesInRoot) close_blocks(false);
}

bool BlockWriter::is_part_full() const {
  return body_.size() >= kFullBodyBytes;
}

std::string BlockWriter::end_part(std::uint32_t part) {
  close_group();
  for (auto group = groups_.rbegin(); group != groups_.rend() && group->part == 0; ++group) {
    group->part = part;
  }
  return pack_segment({}, std::exchange(body_, {}));
}

std::string BlockWriter::end_last_part(Segment root) {
  if (record_bytes_ <= kMostRecordBytesInRoot) {
    root.records = std::move(records_);
    return pack_segment(root);
  }
  close_blocks(true);
  close_group();
  root.index = std::move(groups_);
  root.record_bytes = record_bytes_;
  return pack_segment(root, body_);
}

// Leaves the records that do not fill a block, unless they are the last.
void BlockWriter::close_blocks(bool are_last) {
  std::string_view rest = records_;
  while (!rest.empty()) {
    const std::size_t block_bytes = block_bytes_for(rest);
    if (rest.size() < block_bytes && !are_last) break;
    const std::string_view start = rest;
    IndexEntry block{.first = from_wire<std::string>(rest)};
    if (!blocks_.empty() && !starts_in_table_of(rest, blocks_.back().last)) close_group();
    while (start.size() - rest.size() < block_bytes && starts_in_table_of(rest, block.first)) {
      block.last = take_record(rest).key;
    }
    const Segment segment{.records = std::string(start.substr(0, start.size() - rest.size()))};
    block.slice = append(segment);
    blocks_.push_back(std::move(block));
    group_bytes_ += segment.records.size();
    if (group_bytes_ >= kRunGroupBytes) close_group();
  }
  records_.erase(0, records_.size() - rest.size());
}

void BlockWriter::close_group() {
  if (blocks_.empty()) return;
  const Segment group{.index = std::exchange(blocks_, {})};
  groups_.push_back({group.index.front().first, group.index.back().last, 0, append(group)});
  group_bytes_ = 0;
}

Slice BlockWriter::append(const Segment& segment) {
  const std::string bytes = compress_segment(segment);
  const auto offset = static_cast<std::uint32_t>(kBodyOffset + body_.size());
  body_ += bytes;
  return {offset, static_cast<std::uint32_t>(bytes.size()), signer_.hash(bytes)};
}

void describe_part_zero(Run& run, const CommitSigner& signer, std::string_view object,
                        std::string_view packed) {
  run.digest = signer.digest_of(run.part_name(0), object);
  Slice root = find_root(packed);
  if (root.offset == 0) return;  // with no body, the root is all that the part has
  root.digest = signer.hash(bytes_at(packed, root));
  run.root = std::move(root);
  run.salt = object.substr(0, kEnvelopeSaltBytes);
}

}  // namespace strewfs

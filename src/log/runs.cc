#include "log/runs.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/log.h"
#include "base/wire.h"

namespace strewfs {
namespace {

constexpr std::size_t kPartsPutAtOnce = 4;
// Runs that are read together are read ahead by about this much, each by its share of their bytes.
constexpr std::uint64_t kBytesFetchedAtOnce = 4 * kMiB;
constexpr std::uint64_t kMaxPartsFetchedAtOnce = 8;

// Fewer inodes than this take no more than a part of their own.
constexpr std::uint64_t kLeastWideGap = 4096;

// The inode that a key of the file tree begins with; 0 for any other key.
std::uint64_t inode_in(std::string_view key) {
  const bool has_one = key.size() > sizeof(std::uint64_t) && table_of(key) >= Table::kInode;
  return has_one ? key_number(key, 0) : 0;
}

// Walks through the records of one run.
class RunCursor {
 public:
  RunCursor(Replicas& replicas, const Run& run, Segment part_zero, std::uint64_t ahead_bytes)
      : replicas_(replicas),
        run_(run),
        ahead_bytes_(ahead_bytes),
        part_zero_(std::move(part_zero)) {
    advance();
  }

  bool done() const { return done_; }
  const Record& record() const { return record_; }

  void advance() {
    while (rest_.empty()) {
      if (parts_.empty()) fetch_parts();
      done_ = parts_.empty();
      if (done_) return;
      part_ = std::move(parts_.front());
      parts_.pop_front();
      rest_ = part_;
    }
    record_ = take_record(rest_);
  }

 private:
  void fetch_parts() {
    const std::vector<std::string>& digests = part_zero_.part_digests;
    std::vector<Replicas::Wanted> wanted;
    const std::uint64_t part_bytes = run_.record_bytes / (digests.size() + 1) + 1;
    const std::uint64_t count = std::min(ahead_bytes_ / part_bytes + 1, kMaxPartsFetchedAtOnce);
    for (; parts_fetched_ < digests.size() && wanted.size() < count; ++parts_fetched_) {
      wanted.push_back({run_.part_name(parts_fetched_ + 1), digests[parts_fetched_]});
    }
    for (const Replicas::Fetched& fetched : replicas_.get(wanted)) {
      parts_.push_back(unpack_segment(fetched.plain).records);
    }
    if (wanted.empty() && !part_zero_.records.empty()) {
      parts_.push_back(std::exchange(part_zero_.records, {}));
    }
  }

  Replicas& replicas_;
  Run run_;
  std::uint64_t ahead_bytes_;
  Segment part_zero_;
  std::uint32_t parts_fetched_ = 0;
  std::deque<std::string> parts_;
  std::string part_;
  std::string_view rest_;
  Record record_;
  bool done_ = false;
};

}  // namespace

RunWriter::RunWriter(Replicas& replicas, const Run& run) : replicas_(replicas), run_(run) {}

void RunWriter::add(std::string_view key, const std::optional<std::string>& value) {
  std::string& records = part_zero_.records;
  const bool starts_table = !records.empty() && key.substr(0, 1) != last_key_.substr(0, 1);
  if (records.size() >= kPartBytes && table_start_.offset > 0) {
    close_part(table_start_.offset, table_start_.key_before);
  }
  if (records.size() >= kPartBytes) is_table_large_ = true;
  if (records.size() >= kPartBytes || (starts_table && is_table_large_)) close_part_at_wide_gap();
  if (records.size() >= kPartBytes || (starts_table && is_table_large_)) {
    close_part(records.size(), last_key_);
  }
  if (starts_table) {
    table_start_ = {records.size(), last_key_};
    is_table_large_ = false;
    widest_gap_width_ = 0;
  } else if (!records.empty()) {
    note_gap_before(key);
  }
  append_record(records, key, value);
  last_key_ = key;
}

void RunWriter::note_gap_before(std::string_view key) {
  const std::uint64_t width = inode_in(key) - inode_in(last_key_);
  if (width <= widest_gap_width_) return;
  widest_gap_ = {part_zero_.records.size(), last_key_};
  widest_gap_width_ = width;
}

// A gap is wide if it is most of what the records span.
void RunWriter::close_part_at_wide_gap() {
  const std::uint64_t first = inode_in(from_wire<std::string_view>(part_zero_.records));
  if (widest_gap_width_ > std::max(kLeastWideGap, (inode_in(last_key_) - first) / 2)) {
    close_part(widest_gap_.offset, widest_gap_.key_before);
  }
}

Run RunWriter::finish() {
  run_.digest = seal_part(0, part_zero_);
  replicas_.put_all(std::exchange(unsent_, {}));
  return run_;
}

// Makes a part of the first `size_bytes` of the records.
void RunWriter::close_part(std::size_t size_bytes, std::string last_key) {
  const Segment part{.records = part_zero_.records.substr(0, size_bytes)};
  part_zero_.records.erase(0, size_bytes);
  table_start_.offset = 0;
  if (widest_gap_.offset <= size_bytes) widest_gap_width_ = 0;
  widest_gap_.offset -= std::min(widest_gap_.offset, size_bytes);
  part_zero_.key_ranges.push_back({from_wire<std::string>(part.records), std::move(last_key)});
  part_zero_.part_digests.push_back(seal_part(run_.part_count++, part));
  if (unsent_.size() == kPartsPutAtOnce) replicas_.put_all(std::exchange(unsent_, {}));
}

// Returns its digest.
std::string RunWriter::seal_part(std::uint32_t part, const Segment& segment) {
  run_.record_bytes += segment.records.size();
  const ObjectName name = run_.part_name(part);
  unsent_.emplace_back(name, replicas_.seal(name, pack_segment(segment)));
  return replicas_.signer().digest_of(name, *unsent_.back().second);
}

RunDigests::RunDigests(Replicas& replicas, const Commit& commit) : replicas_(replicas) {
  for (const std::vector<Run>* runs : {&commit.kept, &commit.fallback, &commit.runs}) {
    for (const Run& run : *runs) {
      for (std::uint32_t part = 0; part < run.part_count; ++part) {
        parts_[run.part_name(part)] = {run, part};
      }
    }
  }
}

std::optional<std::string> RunDigests::of(const ObjectName& name) {
  const auto found = parts_.find(name);
  if (found == parts_.end()) return std::nullopt;
  const auto& [run, part] = found->second;
  if (part == 0) return run.digest;
  std::vector<std::string>& listed = listed_[run.part_name(0)];
  if (listed.empty()) {
    listed = unpack_segment(replicas_.get({run.part_name(0), run.digest}).plain).part_digests;
  }
  return listed.at(part - 1);
}

void read_runs(Replicas& replicas, const std::vector<Run>& runs, const RecordSink& sink) {
  std::vector<Replicas::Wanted> wanted;
  wanted.reserve(runs.size());
  for (const Run& run : runs) wanted.push_back({run.part_name(0), run.digest});
  std::uint64_t total_bytes = 0;
  for (const Run& run : runs) total_bytes += run.record_bytes;
  const std::uint64_t rounds = total_bytes / kBytesFetchedAtOnce + 1;
  std::deque<RunCursor> cursors;
  for (const Replicas::Fetched& fetched : replicas.get(wanted)) {
    const Run& run = runs[cursors.size()];
    cursors.emplace_back(replicas, run, unpack_segment(fetched.plain), run.record_bytes / rounds);
  }

  // A heap with the lowest key on top and, among equal keys, the newest run.
  const auto comes_later = [&](std::size_t left, std::size_t right) {
    const int order = cursors[left].record().key.compare(cursors[right].record().key);
    return order != 0 ? order > 0 : left < right;
  };
  std::vector<std::size_t> heap;
  for (std::size_t i = 0; i < cursors.size(); ++i) {
    if (!cursors[i].done()) heap.push_back(i);
  }
  std::ranges::make_heap(heap, comes_later);
  for (std::string last_key; !heap.empty();) {
    std::ranges::pop_heap(heap, comes_later);
    RunCursor& cursor = cursors[heap.back()];
    if (cursor.record().key != last_key) {
      last_key = cursor.record().key;
      sink(cursor.record());
    }
    cursor.advance();
    if (cursor.done()) {
      heap.pop_back();
    } else {
      std::ranges::push_heap(heap, comes_later);
    }
  }
}

void read_catalog(Replicas& replicas, const Commit& commit, const RecordSink& sink) {
  std::string last_key;
  const RecordSink new_values = [&](const Record& record) {
    if (!record.value || record.key <= last_key) return;
    sink(record);
    last_key = record.key;
  };
  try {
    read_runs(replicas, commit.runs, new_values);
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt || commit.fallback.empty()) throw;
    log::warning("{}; trying the checkpoint before", error.what());
    std::vector<Run> runs = commit.fallback;
    runs.insert(runs.end(), commit.runs.begin() + 1, commit.runs.end());
    read_runs(replicas, runs, new_values);
  }
}

std::optional<std::vector<Run>> runs_since(const Commit& commit, CommitId known) {
  if (!commit.descends_from(known).value_or(false)) return std::nullopt;
  if (commit.last_change <= known) return std::vector<Run>();
  std::vector<Run> runs = commit.runs;
  std::erase_if(runs, [&](const Run& run) { return run.last_sequence <= known.sequence; });
  // A checkpoint has no deletions, so it cannot be laid over an older state.
  if (runs.size() == commit.runs.size()) return std::nullopt;
  return runs;
}

}  // namespace strewfs

#include "jobs/history/divergence.h"

#include <algorithm>

#include "log/head.h"
#include "log/runs.h"

namespace strewfs {

std::string conflict_name(CommitId tip) {
  return fmt::format("conflict-{:x}-{}", static_cast<std::uint64_t>(tip.epoch), tip.sequence);
}

// A run that was begun as its writer's lease lapsed is first named in that writer's next epoch.
Truth is_from_before_fork(CommitId origin, const Commit& fork, const Commit& head) {
  const auto next = std::ranges::upper_bound(fork.lineage, origin.epoch, {}, &CommitId::epoch);
  const bool has_lapsed = fork.accounts_for(origin) == Truth::kNo && next != fork.lineage.end();
  return head.accounts_for(has_lapsed ? *next : origin);
}

void refuse_early(const Run& run) {
  fail(Fault::kUnavailable, "{} is not on the backends yet; let the sync clients finish",
       run.part_name(0));
}

bool is_file_key(std::string_view key) {
  const Table table = table_of(key);
  return table == Table::kInode || table == Table::kEntry || table == Table::kXattr;
}

Divergence find_divergence(Replicas& replicas, const Commit& side, const Commit& other,
                           const Listing& objects) {
  const auto is_common = [&](const Run& run) {
    return other.accounts_for(run.origin()) == Truth::kYes;
  };
  const auto is_there = [&](const Run& run) {
    return find_gap(replicas, {.runs = {run}}, objects).empty();
  };
  std::vector<Run> runs = side.runs;
  if (runs.empty()) return {.is_complete = true};
  // A checkpoint drops the deletions and mixes the old with the new, but its fallback has them.
  if (!is_common(runs.front()) && !side.fallback.empty() && is_common(side.fallback.front())) {
    runs.insert(runs.erase(runs.begin()), side.fallback.begin(), side.fallback.end());
  }

  Divergence divergence{.is_complete = is_common(runs.front())};
  for (const Run& run : runs) {
    if (!is_common(run) || !is_there(run)) break;
    divergence.base.push_back(run);
  }
  std::erase_if(runs, is_common);
  if (std::erase_if(runs, std::not_fn(is_there)) > 0) divergence.is_complete = false;
  read_runs(replicas, runs, [&](const Record& record) {
    divergence.changes_files = divergence.changes_files || is_file_key(record.key);
    if (table_of(record.key) == Table::kStripe && !record.value) {
      divergence.freed.add({StripeNumber{key_number(record.key, 0)}, 1});
    }
  });
  return divergence;
}

}  // namespace strewfs

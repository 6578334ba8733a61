#include "log/anchors.h"

#include <algorithm>
#include <ranges>

namespace strewfs {
namespace {

// A keeper's copies share most of their runs, but each keeper costs a copy of the catalog.
constexpr std::size_t kMaxKeepers = 6;
// Joins that cross one another need the states of the last few.
constexpr std::ptrdiff_t kMaxAnchorsOfKeeper = 8;

bool is_spent(const Anchor& anchor, const Commit& commit) {
  return !anchor.ends.empty() && std::ranges::all_of(anchor.ends, [&](const Authored& end) {
    const Machine* author = find_machine(commit, end.author);
    return author == nullptr || author->last_commit > end.id;
  });
}

// The keeper's newest copy stays if the next can be built on it.
void drop_own_spent(Commit& commit) {
  const std::string checkpoint = commit.runs.empty() ? "" : commit.runs.front().digest;
  bool has_copy = false;
  std::vector<Anchor> kept;
  for (Anchor& anchor : std::views::reverse(commit.anchors)) {
    const bool is_own = anchor.keeper == author_of(commit);
    const bool is_foundation =
        is_own && anchor.is_copy && anchor.checkpoint == checkpoint && !has_copy;
    has_copy = has_copy || is_foundation;
    if (!is_own || is_foundation || !is_spent(anchor, commit)) kept.push_back(std::move(anchor));
  }
  std::ranges::reverse(kept);
  commit.anchors = std::move(kept);
}

void drop_needless(Commit& commit) {
  std::vector<std::pair<CommitId, std::uint64_t>> keepers;
  for (const Machine& machine : commit.machines) {
    if (std::ranges::count(commit.anchors, key_of(machine), &Anchor::keeper) > 0) {
      keepers.emplace_back(machine.last_commit, key_of(machine));
    }
  }
  std::ranges::sort(keepers, std::greater());
  keepers.resize(std::min(keepers.size(), kMaxKeepers));
  std::erase_if(commit.anchors, [&](const Anchor& anchor) {
    return std::ranges::count(std::views::values(keepers), anchor.keeper) == 0 ||
           (!anchor.is_copy && is_spent(anchor, commit));
  });
}

}  // namespace

std::uint64_t key_of(const Machine& machine) {
  return static_cast<std::uint64_t>(machine.id) ^ machine.state;
}

std::uint64_t author_of(const Commit& commit) {
  return commit.machines.empty() ? 0 : key_of(commit.machines.front());
}

const Machine* find_machine(const Commit& commit, std::uint64_t key) {
  const auto found = std::ranges::find(commit.machines, key, key_of);
  return found != commit.machines.end() ? &*found : nullptr;
}

// A machine never commits to a history that lacks what it has committed before. So its last commit
// vouches for its earlier ones, once the lineage no longer does.
bool has_commit(const Commit& commit, const Authored& other) {
  const Truth truth = commit.accounts_for(other.id);
  if (truth != Truth::kUnknown) return truth == Truth::kYes;
  const Machine* author = find_machine(commit, other.author);
  return author != nullptr && author->last_commit >= other.id;
}

bool covers(const Commit& commit, const Anchor& anchor) {
  return std::ranges::all_of(anchor.ends,
                             [&](const Authored& end) { return has_commit(commit, end); });
}

bool covers(const Anchor& anchor, const Anchor& other) {
  return std::ranges::all_of(other.ends, [&](const Authored& end) {
    return std::ranges::any_of(anchor.seen, [&](const Authored& last) {
      return last.author == end.author && last.id >= end.id;
    });
  });
}

bool is_old_ancestor(const Commit& tip, const Commit& head) {
  return head.accounts_for(tip.id) == Truth::kUnknown && has_commit(head, {author_of(tip), tip.id});
}

std::vector<CommitId> last_changes_of(const Commit& commit) {
  const bool is_join = commit.last_change == commit.last_join && !commit.joined.empty();
  return is_join ? commit.joined : std::vector{commit.last_change};
}

Truth has_changes_of(const Commit& head, const Commit& tip) {
  if (tip.last_change == head.last_change || head.accounts_for(tip.last_change) == Truth::kYes) {
    return Truth::kYes;
  }
  const std::vector<CommitId> own = last_changes_of(head);
  Truth all = Truth::kYes;
  for (const CommitId change : last_changes_of(tip)) {
    const Truth one = std::ranges::count(own, change) > 0 ? Truth::kYes : head.accounts_for(change);
    if (all != Truth::kNo && one != Truth::kYes) all = one;
  }
  return all;
}

Anchor anchor_at(const Commit& commit) {
  Anchor anchor{.last_change = commit.last_change, .runs = commit.runs};
  if (!commit.machines.empty()) anchor.ends = {{author_of(commit), commit.id}};
  for (const Machine& machine : commit.machines) {
    anchor.seen.push_back({key_of(machine), machine.last_commit});
  }
  if (!commit.runs.empty()) anchor.checkpoint = commit.runs.front().digest;
  return anchor;
}

// Sequences compare only along one line of commits. Every join makes a checkpoint, so two states
// with the same checkpoint have no join between them.
std::optional<std::vector<Run>> runs_after(const Anchor& anchor, const Commit& tip,
                                           const std::vector<Run>& runs) {
  if (anchor.checkpoint.empty() || runs.empty() || !covers(tip, anchor)) return std::nullopt;
  const std::uint64_t since = anchor.last_change.sequence;
  const bool is_on_its_line =
      runs.front().digest == anchor.checkpoint ||
      (runs == tip.runs && tip.descends_from(anchor.last_change).value_or(false));
  if (!is_on_its_line || runs.front().last_sequence > since || runs.back().last_sequence < since) {
    return std::nullopt;
  }
  std::vector<Run> later = runs;
  std::erase_if(later, [&](const Run& run) { return run.last_sequence <= since; });
  return later;
}

// A volume's first commit has no author, and several machines may begin from it.
void tend_anchors(Commit& commit, const Commit& parent) {
  const bool is_first = parent.parents.empty() && !parent.is_format1();
  const bool takes_over = parent.machines.empty() ? is_first && commit.has_many_writers
                                                  : author_of(parent) != author_of(commit);
  if (takes_over && !commit.machines.empty() && commit.parents.size() == 1) {
    add_anchor(commit, anchor_at(parent));
    drop_own_spent(commit);
  }
  drop_needless(commit);
}

void add_anchor(Commit& commit, Anchor anchor) {
  std::vector<Anchor>& anchors = commit.anchors;
  anchor.keeper = author_of(commit);
  if (!anchor.is_copy && anchor.ends.size() == 1 && anchor.ends[0].author == anchor.keeper) return;
  const auto is_own = [&](const Anchor& other) { return other.keeper == anchor.keeper; };
  const auto copy = std::ranges::find_if(anchors, [&](const Anchor& other) {
    return is_own(other) && other.is_copy && other.last_change == anchor.last_change;
  });
  if (!anchor.is_copy && copy != anchors.end()) {
    anchor.runs = copy->runs;
    anchor.is_copy = true;
  }
  while (std::ranges::count_if(anchors, is_own) >= kMaxAnchorsOfKeeper) {
    const auto spent = std::ranges::find_if(
        anchors, [&](const Anchor& other) { return is_own(other) && is_spent(other, commit); });
    anchors.erase(spent != anchors.end() ? spent : std::ranges::find_if(anchors, is_own));
  }
  anchors.push_back(std::move(anchor));
}

// A side that lacks a machine whose last commit it has, has forgotten that machine.
void take_in(Commit& commit, const Commit& tip) {
  std::erase_if(commit.machines, [&](const Machine& machine) {
    return find_machine(tip, key_of(machine)) == nullptr &&
           tip.accounts_for(machine.last_commit) == Truth::kYes;
  });
  for (Machine machine : tip.machines) {
    // The sequences after the tip's last change are of its own history, and mean nothing in this.
    machine.base = std::min(machine.base, std::max<std::uint64_t>(tip.last_change.sequence, 1));
    const std::uint64_t key = key_of(machine);
    const auto known = std::ranges::find(commit.machines, key, key_of);
    if (commit.accounts_for(machine.last_commit) == Truth::kYes) continue;
    // Its later mount may not have known what it had drawn from its block in the other history.
    if (known != commit.machines.end() && known->numbers.end() == machine.numbers.end()) {
      known->numbers = machine.numbers = known->numbers.intersect(machine.numbers);
    }
    const auto is_its_copy = [&](const Anchor& one) { return one.keeper == key && one.is_copy; };
    if (known == commit.machines.end()) {
      commit.machines.push_back(machine);
    } else if (known->last_commit < machine.last_commit) {
      *known = machine;
      std::erase_if(commit.anchors, is_its_copy);
    }
    for (const Anchor& anchor : std::views::filter(tip.anchors, is_its_copy)) {
      const auto is_same = [&](const Anchor& other) {
        return is_its_copy(other) && other.ends == anchor.ends;
      };
      if (std::ranges::none_of(commit.anchors, is_same)) commit.anchors.push_back(anchor);
    }
  }
  commit.numbers_end = std::max(commit.numbers_end, tip.numbers_end);
  commit.absorb(tip);
}

void note_copy(Commit& commit, const Anchor& anchor, std::vector<Run> runs) {
  const auto noted = std::ranges::find_if(commit.anchors, [&](const Anchor& other) {
    return !other.is_copy && other.keeper == anchor.keeper && other.ends == anchor.ends;
  });
  if (noted == commit.anchors.end()) return;
  if (runs.empty()) {
    commit.anchors.erase(noted);
    return;
  }
  noted->runs = std::move(runs);
  noted->is_copy = true;
  drop_own_spent(commit);
}

}  // namespace strewfs

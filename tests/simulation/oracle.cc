#include "tests/simulation/oracle.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "tests/simulation/merge_check.h"

namespace strewfs::simulation {
namespace {

void append(States& states, const SharedState& state) {
  if (states.empty() || states.back() != state) states.push_back(state);
}

void drop_before(States& states, const SharedState& state) {
  const auto place = std::ranges::find(states, state);
  if (place != states.end()) states.erase(states.begin(), place);
}

SharedState find_equal(const States& states, const Image& image) {
  const auto found = std::ranges::find(states, image, &State::image);
  return found == states.end() ? nullptr : *found;
}

const FileImage* find_file(const Image& image, InodeId id) {
  const auto found = std::ranges::find(image, id, [](const auto& file) { return file.second.id; });
  return found == image.end() ? nullptr : &found->second;
}

// Several states can pass for one side of a merge, and the wrong one would give later merges a
// wrong base. So those come first of which `merged` has left most as it was, and then the newest.
States likeliest_first(const States& states, const Image& merged) {
  const auto count_changed = [&](const SharedState& state) {
    std::pair<int, int> changed;  // in any way, and in their bytes
    for (const auto& [path, file] : state->image) {
      const auto found = merged.find(path);
      // Ours may have gone on from the version that a join has moved there.
      if (found != merged.end() && path.find(" (conflict ") != std::string::npos) continue;
      changed.first += found == merged.end() || found->second != file ? 1 : 0;
      changed.second += found == merged.end() || found->second.bytes != file.bytes ? 1 : 0;
    }
    return changed;
  };
  std::multimap<std::pair<int, int>, SharedState> ranked;
  for (const SharedState& state : states | std::views::reverse) {
    ranked.emplace(count_changed(state), state);
  }
  States sorted;
  std::ranges::copy(ranked | std::views::values, std::back_inserter(sorted));
  return sorted;
}

}  // namespace

Oracle::Oracle(Journal& journal, SharedState first)
    : journal_(journal), possible_{std::move(first)}, once_possible_(possible_) {
  ancestry_.add(possible_.front(), {});
}

bool Oracle::builds_on_any(const SharedState& state, const States& bases) const {
  return std::ranges::any_of(
      bases, [&](const SharedState& base) { return ancestry_.builds_on(state, base); });
}

void Oracle::allow(const SharedState& state) {
  if (std::ranges::count(possible_, state) > 0) return;
  possible_.push_back(state);
  once_possible_.push_back(state);
}

void Oracle::offer(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  ancestry_.add(state, {writer.offered.empty() ? possible_.front() : writer.offered.back()});
  append(writer.offered, state);
  append(history_, state);
  if (!writer.is_behind && builds_on_any(state, possible_)) allow(state);
}

void Oracle::acknowledge(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  // A merge has come between the call and its commit, which has at least the merge's first batch.
  const auto after = std::ranges::find(writer.offered | std::views::reverse, state).base();
  const auto is_merge = [&](const SharedState& later) { return merges_.contains(later); };
  const auto merged = std::find_if(after, writer.offered.end(), is_merge);
  const bool is_merged = after != writer.offered.begin() && merged != writer.offered.end();
  if (is_merged && !ancestry_.descends(merges_.at(*merged).theirs, state) &&
      ancestry_.descends(state, merges_.at(*merged).ours)) {
    return acknowledge(machine, SharedState(*merged));
  }
  drop_before(writer.offered, state);
  for (SharedState* floor : {&writer.kept, &writer.synced, &writer.noted}) {
    if (std::ranges::count(writer.offered, *floor) == 0) floor->reset();
  }
  // Only what its successor may have got is safe: that state, or one before it.
  // A successor's journal may have gone on from deletions that it had published early.
  const auto has_it = [&](const SharedState& later) {
    return writer.overtaken ? ancestry_.builds_on(later, state) : ancestry_.descends(later, state);
  };
  if (std::ranges::none_of(possible_, has_it)) {
    return journal_.violate("a writer that was overtaken acknowledged an fsync");
  }
  std::erase_if(possible_, std::not_fn(has_it));
}

States Oracle::Writer::promised() const {
  States states = offered;
  drop_before(states, kept);
  return states;
}

void Oracle::keep(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  if (std::ranges::count(writer.offered, state) > 0) writer.kept = state;
}

void Oracle::sync(int machine) {
  sync_disk(machine);
  writers_[machine].noted = writers_[machine].kept;
}

// What was promised and is in no journal must be on the backends, which only `recover` can check.
void Oracle::end_process(int machine, bool leaves_journal) {
  Writer& writer = writers_[machine];
  writer.has_journal = leaves_journal || writer.kept;
}

void Oracle::cut_power(int machine) {
  Writer& writer = writers_[machine];
  writer.kept = writer.synced;
  writer.noted = nullptr;
  // The cut may bring back a journal whose removal was not synced.
  writer.has_journal = !writer.offered.empty() && (writer.has_journal || writer.offered.size() > 1);
}

void Oracle::doubt_journal(int machine) {
  writers_[machine].is_journal_doubtful = true;
}

void Oracle::damage_journal(int machine) {
  doubt_journal(machine);
  Writer& writer = writers_[machine];
  writer.kept = writer.synced = writer.noted;
}

void Oracle::lose_journal(int machine) {
  Writer& writer = writers_[machine];
  writer.has_journal = false;
  writer.kept = writer.synced = writer.noted = nullptr;
}

void Oracle::restore_journal(int machine, const States& offers) {
  writers_[machine] = {.offered = offers,
                       .contested = true,
                       .overtaken = true,
                       .is_behind = true,
                       .has_journal = true,
                       .is_journal_doubtful = true};
  has_copies_ = true;
}

void Oracle::begin_mount(int machine) {
  writers_[machine].contested = false;
  contest(machine);
}

void Oracle::contest(int machine) {
  for (auto& [other, writer] : writers_) writer.contested |= other != machine;
}

void Oracle::take_over(int machine, bool is_contested) {
  for (auto& [other, writer] : writers_) writer.overtaken = writer.is_behind = other != machine;
  writers_[machine].contested = is_contested;
}

// Where a merge is due and has not been made, there is none.
States Oracle::expected_on(const Writer& writer) const {
  if (!writer.has_journal) return possible_;
  const States promised = writer.promised();
  States states;
  for (const SharedState& state : promised) {
    if (builds_on_any(state, possible_)) states.push_back(state);
  }
  for (const SharedState& state : possible_) {
    const auto is_in_it = [&](const SharedState& own) { return ancestry_.builds_on(state, own); };
    if (writer.is_journal_doubtful || (writer.may_lack_base && writer.is_behind) ||
        std::ranges::any_of(promised, is_in_it)) {
      states.push_back(state);
    }
  }
  return states;
}

// `fault` gets what is wrong for the first state that it tries.
SharedState Oracle::explain_merge(const Merging& merging, const States& theirs,
                                  const SharedState& found, std::string& fault) {
  const Writer& writer = writers_[merging.machine];
  const States own = merging.is_live ? States{writer.offered.back()} : writer.promised();
  for (const SharedState& their : likeliest_first(theirs, found->image)) {
    for (const SharedState& our : own | std::views::reverse) {
      // A copy of the state directory, or a join, may have published some of the same changes.
      for (const SharedState& base : has_copies_ || has_joins_
                                         ? ancestry_.common(our, their)
                                         : ancestry_.nearest_common(our, their)) {
        const MergeCheck check{base->image, our->image, their->image,
                               !merging.holds_base || has_copies_};
        if (const std::optional<std::string> wrong = check.find_fault(found->image)) {
          journal_.trace("", "no such merge:", *wrong);
          if (fault.empty()) fault = *wrong;
          continue;
        }
        if (ancestry_.descends(their, our) && their->image == found->image) return their;
        if (ancestry_.builds_on(our, their) && our->image == found->image) return our;
        if (their->image == found->image && !ancestry_.descends(our, their)) {
          ancestry_.add_parent(their, our);  // all its changes were there already, or lost a tie
          return their;
        }
        journal_.note(check.is_undisputed() ? "merge verified" : "disputed merge verified");
        if (!merging.is_live) journal_.note("journal merged");
        ancestry_.add(found, {our, their});
        merges_[found] = {our, their};
        return found;
      }
    }
  }
  return nullptr;
}

SharedState Oracle::merge(const Merging& merging, const SharedState& found) {
  std::string fault;
  SharedState merged = explain_merge(merging, possible_, found, fault);
  if (!merged) {
    // The head may be one that no writer has shown, or have moved on since it was read.
    merging.look_at_head();
    merged = explain_merge(merging, possible_, found, fault);
  }
  if (!merged) merged = explain_merge(merging, once_possible_, found, fault);
  if (!merged) {
    journal_.violate("machine {} shows no merge of its files with the volume's: {}",
                     merging.machine, fault);
    return nullptr;
  }
  writers_[merging.machine].is_behind = false;
  offer(merging.machine, merged);
  return merged;
}

// Null unless `found` is `state` without some files that a later state has deleted or emptied.
SharedState Oracle::after_early_deletions(const SharedState& state, const Image& found) {
  SharedState root = state;
  while (root->origin) root = root->origin;
  const States later(std::ranges::find(history_, root), history_.end());
  Model model = state->model;
  std::set<InodeId> seen;
  for (const auto& [path, file] : state->image) {
    const FileImage* left = find_file(found, file.id);
    if (file.data.empty() || !S_ISREG(file.mode) || (left != nullptr && !left->data.empty()) ||
        !seen.insert(file.id).second) {
      continue;
    }
    const auto has_lost_it = [&, id = file.id](const SharedState& other) {
      const FileImage* then = find_file(other->image, id);
      return then == nullptr || (left != nullptr && then->data.empty());
    };
    if (std::ranges::none_of(later, has_lost_it)) return nullptr;
    model.delete_early(file.id, left);
  }
  auto result = std::make_shared<State>(State{model});
  result->origin = state;
  if (result->image != found) return nullptr;
  journal_.note("early deletions verified");
  ancestry_.add(result, {state});
  return result;
}

// Where the sides are apart, the batches of ours go out one by one. Null unless `found` has theirs
// and the first few of those.
SharedState Oracle::amid_merge(const SharedState& merged, const Image& found) {
  if (!merges_.contains(merged)) return nullptr;
  const auto [ours, theirs] = merges_.at(merged);
  for (const SharedState& our : ancestry_.ancestors_of(ours)) {
    if (ancestry_.descends(theirs, our)) continue;
    for (const SharedState& base : ancestry_.nearest_common(our, theirs)) {
      const MergeCheck check{base->image, our->image, theirs->image};
      if (!check.is_undisputed() || check.find_fault(found)) continue;
      journal_.note("batch of a merge verified");
      const auto result =
          std::make_shared<State>(State{merged->model.with_tree(found, our->model)});
      ancestry_.add(result, {our, theirs});
      ancestry_.add_parent(merged, result);
      append(history_, result);
      return result;
    }
  }
  return nullptr;
}

SharedState Oracle::find_among(const States& states, const Image& found, bool is_first_whole) {
  SharedState state = find_equal(states, found);
  for (auto each = states.begin(); !state && each != states.end(); ++each) {
    state = after_early_deletions(*each, found);
  }
  for (auto each = states.begin(); !state && each != states.end(); ++each) {
    if (!is_first_whole || *each != possible_.front()) state = amid_merge(*each, found);
  }
  return state;
}

SharedState Oracle::find_in_history(const Image& found) {
  return find_among(States(history_), found, false);
}

SharedState Oracle::match(const States& states, const Image& found, std::string_view who) {
  SharedState state = find_among(states, found, true);
  if (states.empty()) {
    journal_.violate("{} lacks a journal's changes, which had to be merged", who);
  } else if (!state) {
    journal_.violate("{} shows none of the {} states since the last fsync; against the first: {}",
                     who, states.size(), find_difference(states[0]->image, found).value());
  }
  return state;
}

// `state` is shown, but perhaps not committed yet.
void Oracle::go_on_from_journal(const Writer& writer, const SharedState& state) {
  std::erase_if(possible_,
                [&](const SharedState& base) { return !ancestry_.builds_on(state, base); });
  for (const SharedState& offered : writer.offered) {
    if (ancestry_.builds_on(state, offered) && builds_on_any(offered, possible_)) allow(offered);
  }
}

void Oracle::go_online(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  if (!builds_on_any(state, possible_)) {
    return journal_.violate("a machine has come online without the volume's last changes");
  }
  go_on_from_journal(writer, state);
  writer.has_journal = writer.is_journal_doubtful = false;
  take_over(machine, writer.contested);
}

SharedState Oracle::recover(int machine, const Image& found) {
  Writer& writer = writers_[machine];
  SharedState state = match(expected_on(writer), found, "the recovered volume");
  if (!state) return nullptr;
  const auto shows_it = [&](const SharedState& own) {
    return own->image == found || (state->origin && own->image == state->origin->image);
  };
  if (writer.has_journal && std::ranges::any_of(writer.promised(), shows_it)) {
    journal_.note("journal recovered");
    go_on_from_journal(writer, state);
    append(writer.offered, state);
    writer.kept = state;
  } else {
    possible_.clear();
    writer.offered = {state};
    writer.kept = writer.synced = writer.noted = nullptr;
  }
  allow(state);
  writer.has_journal = writer.is_journal_doubtful = writer.may_lack_base = false;
  take_over(machine, writer.contested);
  return state;
}

// A machine that has looked at the volume since another wrote may have kept any state that it saw.
SharedState Oracle::recover_offline(int machine, const Image& found) {
  Writer& writer = writers_[machine];
  States expected = writer.promised();
  if (writer.is_journal_doubtful) expected = writer.offered;
  const bool is_own = find_equal(expected, found) != nullptr;
  if (writer.overtaken || expected.empty()) {
    std::ranges::copy(possible_, std::back_inserter(expected));
    std::ranges::copy(history_, std::back_inserter(expected));
  }
  SharedState state = match(expected, found, "a machine that is offline");
  if (!state) return nullptr;
  if (!is_own && !state->origin) {
    writer.offered.clear();
    writer.synced = writer.noted = nullptr;
  }
  append(writer.offered, state);
  writer.kept = state;
  writer.contested |= writer.is_journal_doubtful || writer.overtaken;
  return state;
}

void Oracle::join(const SharedState& found, bool holds_base) {
  const bool may_lack = !holds_base || has_copies_;
  has_joins_ = true;
  // It has changed the head, so that no journal fits it any more.
  for (auto& [machine, writer] : writers_) {
    writer.is_journal_doubtful |= writer.has_journal && writer.may_lack_base;
  }
  if (find_among(possible_, found->image, true)) return;
  for (const SharedState& kept : likeliest_first(possible_, found->image)) {
    for (const SharedState& passed : States(history_.rbegin(), history_.rend())) {
      if (ancestry_.descends(kept, passed)) continue;
      for (const SharedState& base : ancestry_.common(passed, kept)) {
        // Either commit may be the higher.
        if (MergeCheck{base->image, passed->image, kept->image, may_lack}.find_fault(
                found->image) &&
            MergeCheck{base->image, kept->image, passed->image, may_lack}.find_fault(
                found->image)) {
          continue;
        }
        journal_.note("join verified");
        ancestry_.add(found, {passed, kept});
        append(history_, found);
        return allow(found);
      }
    }
  }
  if (!join_two(found, Forks::kUnpublished)) join_two(found, Forks::kAny);
}

// One claim joins all the forks that it finds. A journal may have published one's changes again.
bool Oracle::join_two(const SharedState& found, Forks forks) {
  const auto is_excluded = [&](const SharedState& state, const SharedState& ancestor) {
    return forks == Forks::kUnpublished && ancestry_.descends(state, ancestor);
  };
  for (const SharedState& kept : States(possible_.rbegin(), possible_.rend())) {
    States passed(history_.rbegin(), history_.rend());
    std::erase_if(passed, [&](const SharedState& one) { return is_excluded(kept, one); });
    const auto merge_of = [&](const SharedState& fork) {
      return MergeCheck{ancestry_.common(fork, kept).front()->image, fork->image, kept->image};
    };
    for (const SharedState& first : passed) {
      const MergeCheck first_merge = merge_of(first);
      for (const SharedState& second : passed) {
        if (is_excluded(first, second) || is_excluded(second, first) ||
            !could_come_of_both(first_merge, merge_of(second), found->image)) {
          continue;
        }
        journal_.note("two joins verified");
        ancestry_.add(found, {first, second, kept});
        append(history_, found);
        allow(found);
        return true;
      }
    }
  }
  return false;
}

void Oracle::check_reader(const Image& found) {
  if (const SharedState state = match(possible_, found, "a reader")) allow(state);
}

}  // namespace strewfs::simulation

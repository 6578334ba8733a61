#include "tests/simulation/oracle.h"

#include <algorithm>
#include <set>

namespace strewfs::simulation {
namespace {

using States = std::vector<SharedState>;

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

// Whether `state`, or what early deletions made it from, is among `states`.
bool is_among(const States& states, const SharedState& state) {
  return find_equal(states, state->image) || (state->origin && is_among(states, state->origin));
}

const FileImage* find_file(const Image& image, InodeId id) {
  const auto found = std::ranges::find(image, id, [](const auto& file) { return file.second.id; });
  return found == image.end() ? nullptr : &found->second;
}

}  // namespace

Oracle::Oracle(Journal& journal, SharedState first)
    : journal_(journal), possible_{std::move(first)} {}

void Oracle::offer(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  append(writer.offered, state);
  append(history_, state);
  if (writer.overtaken_at.empty()) append(possible_, state);
}

void Oracle::acknowledge(int machine, const SharedState& state) {
  Writer& writer = writers_[machine];
  drop_before(writer.offered, state);
  for (SharedState* floor : {&writer.kept, &writer.synced}) {
    if (std::ranges::count(writer.offered, *floor) == 0) floor->reset();
  }
  if (writer.overtaken_at.empty()) {
    drop_before(possible_, state);
    return;
  }
  // Only what its successor has got is safe: that state, or one before it.
  const auto is_offered = [&](const SharedState& got) { return is_among(writer.offered, got); };
  if (std::ranges::none_of(writer.overtaken_at, is_offered)) {
    journal_.violate("a writer that was overtaken acknowledged an fsync");
  }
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

// What was promised and is in no journal must be on the backends, which only `recover` can check.
void Oracle::end_process(int machine, bool leaves_journal) {
  Writer& writer = writers_[machine];
  writer.has_journal = leaves_journal || writer.kept;
  writer.is_journal_doubtful = writer.contested;
}

void Oracle::cut_power(int machine) {
  Writer& writer = writers_[machine];
  writer.kept = writer.synced;
  // The cut may bring back a journal whose removal was not synced.
  writer.has_journal = !writer.offered.empty() && (writer.has_journal || writer.offered.size() > 1);
}

void Oracle::doubt_journal(int machine) {
  writers_[machine].is_journal_doubtful = true;
}

void Oracle::damage_journal(int machine) {
  doubt_journal(machine);
  writers_[machine].kept = writers_[machine].synced;
}

void Oracle::lose_journal(int machine) {
  Writer& writer = writers_[machine];
  writer.has_journal = false;
  writer.kept = writer.synced = nullptr;
}

void Oracle::restore_journal(int machine, const States& offers) {
  writers_[machine] = {.offered = offers,
                       .contested = true,
                       .overtaken_at = possible_,
                       .has_journal = true,
                       .is_journal_doubtful = true};
}

void Oracle::begin_mount(int machine) {
  writers_[machine].contested = false;
  contest(machine);
}

void Oracle::contest(int machine) {
  for (auto& [other, writer] : writers_) {
    if (other == machine) continue;
    writer.contested = true;
    doubt_journal(other);
  }
}

Oracle::States Oracle::expected_on(const Writer& writer) const {
  States states = possible_;
  if (!writer.has_journal) return states;
  States promised = writer.promised();
  const auto is_base = [&](const SharedState& state) { return is_among(writer.offered, state); };
  if (!writer.is_journal_doubtful) return promised;
  if (std::ranges::any_of(possible_, is_base)) {
    states.insert(states.begin(), promised.begin(), promised.end());
  }
  return states;
}

// Null unless `found` is `state` without some files that a later state has deleted or emptied.
SharedState Oracle::after_early_deletions(const SharedState& state, const Image& found) const {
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
  return result->image == found ? result : nullptr;
}

SharedState Oracle::find_in_history(const Image& found) const {
  SharedState state = find_equal(history_, found);
  for (auto each = history_.begin(); !state && each != history_.end(); ++each) {
    state = after_early_deletions(*each, found);
  }
  return state;
}

SharedState Oracle::match(const States& states, const Image& found, std::string_view who) {
  SharedState state = find_equal(states, found);
  for (auto each = states.begin(); !state && each != states.end(); ++each) {
    state = after_early_deletions(*each, found);
    if (state) journal_.note("early deletions verified");
  }
  if (!state) {
    journal_.violate("{} shows none of the {} states since the last fsync; against the first: {}",
                     who, states.size(), find_difference(states[0]->image, found).value());
  }
  return state;
}

SharedState Oracle::recover(int machine, const Image& found) {
  Writer& writer = writers_[machine];
  SharedState state = match(expected_on(writer), found, "the recovered volume");
  if (!state) return nullptr;
  States got = {state};
  if (writer.has_journal && is_among(writer.promised(), state)) {
    // It is shown, but perhaps not committed yet.
    journal_.note("journal recovered");
    for (const SharedState& base : possible_) {
      if (is_among(writer.offered, base)) got.push_back(base);
    }
    std::erase_if(possible_, [&](const SharedState& base) { return !is_among(got, base); });
    for (const SharedState& offered : writer.offered) append(possible_, offered);
    append(possible_, state);
    append(writer.offered, state);
    writer.kept = state;
  } else {
    possible_ = writer.offered = {state};
    writer.kept = writer.synced = nullptr;
  }
  writer.has_journal = false;
  for (auto& [other, other_writer] : writers_) {
    if (other_writer.overtaken_at.empty()) other_writer.overtaken_at = got;
  }
  writer.overtaken_at.clear();
  return state;
}

// A machine that has looked at the volume since another wrote may have kept any state that it saw.
SharedState Oracle::recover_offline(int machine, const Image& found) {
  Writer& writer = writers_[machine];
  States expected = writer.promised();
  if (writer.is_journal_doubtful) expected = writer.offered;
  const bool is_own = find_equal(expected, found) != nullptr;
  if (!writer.overtaken_at.empty() || expected.empty()) {
    std::ranges::copy(possible_, std::back_inserter(expected));
    std::ranges::copy(history_, std::back_inserter(expected));
  }
  SharedState state = match(expected, found, "a machine that is offline");
  if (!state) return nullptr;
  if (!is_own && !state->origin) {
    writer.offered.clear();
    writer.synced = nullptr;
  }
  append(writer.offered, state);
  writer.kept = state;
  writer.contested |= writer.is_journal_doubtful || !writer.overtaken_at.empty();
  return state;
}

void Oracle::check_reader(const Image& found) {
  match(possible_, found, "a reader");
}

}  // namespace strewfs::simulation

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
  writer.spool.reset();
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

void Oracle::spool(int machine) {
  Writer& writer = writers_[machine];
  writer.spool = {{writer.offered.back()}, writer.offered, writer.contested};
}

void Oracle::crash_with_spool(int machine) {
  Writer& writer = writers_[machine];
  writer.spool = {writer.offered, writer.offered, true};
}

void Oracle::doubt_spool(int machine) {
  if (auto& spool = writers_[machine].spool) spool->contested = true;
}

void Oracle::begin_mount(int machine) {
  writers_[machine].contested = false;
  contest(machine);
}

void Oracle::contest(int machine) {
  for (auto& [other, writer] : writers_) {
    if (other == machine) continue;
    writer.contested = true;
    doubt_spool(other);
  }
}

Oracle::States Oracle::expected_on(const Writer& writer) const {
  States states = possible_;
  if (!writer.spool) return states;
  const auto is_base = [&](const SharedState& state) {
    return is_among(writer.spool->bases, state);
  };
  if (!writer.spool->contested) {
    drop_before(states, writer.spool->states.front());
    append(states, writer.spool->states.back());
  } else if (std::ranges::any_of(possible_, is_base)) {
    states.insert(states.begin(), writer.spool->states.begin(), writer.spool->states.end());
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
  if (writer.spool && std::ranges::count(writer.spool->states, state) >
                          0) {  // shown, but perhaps not committed yet
    journal_.note("spool recovered");
    writer.offered = writer.spool->bases;
    writer.spool->contested = writer.contested;
    for (const SharedState& base : possible_) {
      if (is_among(writer.spool->bases, base)) got.push_back(base);
    }
    append(possible_, state);
  } else {
    writer.spool.reset();
    possible_ = writer.offered = {state};
  }
  for (auto& [other, other_writer] : writers_) {
    if (other_writer.overtaken_at.empty()) other_writer.overtaken_at = got;
  }
  writer.overtaken_at.clear();
  return state;
}

void Oracle::check_reader(const Image& found) {
  match(possible_, found, "a reader");
}

}  // namespace strewfs::simulation

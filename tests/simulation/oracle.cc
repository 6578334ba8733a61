#include "tests/simulation/oracle.h"

#include <algorithm>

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
  const auto is_offered = [&](const SharedState& got) {
    return find_equal(writer.offered, got->image) != nullptr;
  };
  if (std::ranges::none_of(writer.overtaken_at, is_offered)) {
    journal_.violate("a writer that was overtaken acknowledged an fsync");
  }
}

void Oracle::spool(int machine) {
  Writer& writer = writers_[machine];
  writer.spool = {writer.offered.back(), writer.offered, writer.contested};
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
    return find_equal(writer.spool->bases, state->image) != nullptr;
  };
  if (!writer.spool->contested) {
    drop_before(states, writer.spool->state);
  } else if (std::ranges::any_of(possible_, is_base)) {
    states.insert(states.begin(), writer.spool->state);
  }
  return states;
}

SharedState Oracle::match(const States& states, const Image& found, std::string_view who) {
  SharedState state = find_equal(states, found);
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
  if (writer.spool && writer.spool->state == state) {  // shown, but perhaps not committed yet
    journal_.note("spool recovered");
    writer.offered = writer.spool->bases;
    writer.spool->contested = writer.contested;
    for (const SharedState& base : possible_) {
      if (find_equal(writer.spool->bases, base->image)) got.push_back(base);
    }
    append(possible_, state);
  } else {
    writer.spool.reset();
    possible_ = writer.offered = {state};
  }
  for (auto& [other, rival] : writers_) {
    if (rival.overtaken_at.empty()) rival.overtaken_at = got;
  }
  writer.overtaken_at.clear();
  return state;
}

void Oracle::check_reader(const Image& found) {
  match(possible_, found, "a reader");
}

}  // namespace strewfs::simulation

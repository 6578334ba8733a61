// A database's log makes sense only beside the very state of the database that it was written for.
// So if each side has changed any file of such a set, no file of it is merged.

#include <algorithm>
#include <ranges>
#include <span>

#include "merge/steps.h"

namespace strewfs::merging {
namespace {

bool may_have_companions(const Graph& graph, const Spot& database) {
  return std::ranges::any_of(std::array{Side::kOurs, Side::kTheirs}, [&](Side side) {
    const StatePointer& parent = Graph::state(side, *database.parent);
    if (!parent) return false;
    const std::string prefix = make_key(Table::kEntry, parent->id, database.name + "-");
    return !graph.view(side).scan(prefix, "", 1).empty();
  });
}

// The files that any side has under the database's name or a companion's. None if that is no set.
std::vector<Node*> members_of(Graph& graph, const Spot& database) {
  std::vector<Node*> members;
  bool has_database = false;
  bool has_companion = false;
  for (const std::string_view suffix : kCompanionSuffixes) {
    for (const Side side : {Side::kBase, Side::kOurs, Side::kTheirs}) {
      Node* file = graph.find(side, {database.parent, database.name + std::string(suffix)});
      if (file == nullptr || !file->is_regular()) continue;
      (suffix.empty() ? has_database : has_companion) = true;
      if (std::ranges::find(members, file) == members.end()) members.push_back(file);
    }
  }
  if (!has_database || !has_companion) members.clear();
  return members;
}

bool is_alike(Graph& graph, const Node& file, Side one, Side other) {
  const Links links = graph.links_in(one, file);
  const Links other_links = graph.links_in(other, file);
  return std::ranges::equal(links, other_links, {}, &Links::value_type::first,
                            &Links::value_type::first) &&
         (links.empty() || has_same_bytes(*Graph::state(one, file), *Graph::state(other, file)));
}

bool has_path(Side side, const Node& file) {
  const StatePointer& state = Graph::state(side, file);
  return state && state->view.path_of(state->id);
}

// A program that closes a database deletes its companions, having taken in all that they held. The
// other side's `chmod -R` or `touch` is no reason to bring them back.
void find_spent_companions(Graph& graph, const Spot& database) {
  for (const Side side : {Side::kOurs, Side::kTheirs}) {
    const bool has_survived = std::ranges::any_of(std::array{Side::kBase, side}, [&](Side where) {
      const Node* file = graph.find(where, database);
      return file != nullptr && file->is_regular() && has_path(side, *file);
    });
    if (!has_survived) continue;
    for (const std::string_view suffix : std::span(kCompanionSuffixes).subspan(1)) {
      Node* file = graph.find(Side::kBase, {database.parent, database.name + std::string(suffix)});
      if (file != nullptr && file->is_regular() && !has_path(side, *file)) file->is_spent = true;
    }
  }
}

// Any change brings back a file that the other side deleted, even a change of attributes alone.
bool is_brought_back_by(Side side, const Node& file) {
  const Side other = side == Side::kOurs ? Side::kTheirs : Side::kOurs;
  const StatePointer& state = Graph::state(side, file);
  return file.base && state && has_changed(file, *state) && !has_path(other, file) &&
         has_path(side, file);
}

// Whether that side has changed the set in a way that the other has not.
bool is_ahead(Graph& graph, const std::vector<Node*>& members, Side side) {
  return std::ranges::any_of(members, [&](const Node* file) {
    return is_brought_back_by(side, *file) || (!is_alike(graph, *file, side, Side::kBase) &&
                                               !is_alike(graph, *file, Side::kOurs, Side::kTheirs));
  });
}

// Theirs stays as it is, and ours arrives like a new file.
void set_apart(Graph& graph, Node& file) {
  file.is_set_apart = true;
  file.removed.clear();
  file.added.clear();
  if (!file.ours) return;
  Node& ours = file.theirs ? graph.split(file) : file;
  ours.is_set_apart = true;
  ours.added = graph.links_in(Side::kOurs, ours);
}

// A file that a side has moved or linked belongs to several sets.
std::vector<Node*> fellows_of(Graph& graph, const Node& file) {
  std::vector<Node*> fellows;
  for (const Side side : {Side::kBase, Side::kOurs, Side::kTheirs}) {
    for (const auto& [spot, link] : graph.links_in(side, file)) {
      std::ranges::copy(members_of(graph, {spot.parent, std::string(database_name(spot.name))}),
                        std::back_inserter(fellows));
    }
  }
  return fellows;
}

// The spots of the databases that may have changed with this file.
void add_databases_of(Graph& graph, Node& file, std::set<Spot>& databases) {
  const auto add = [&](const Spot& spot) {
    const bool is_ours_alone = !file.base && !spot.parent->base && !spot.parent->theirs;
    Spot database{spot.parent, std::string(database_name(spot.name))};
    if (!is_ours_alone && (database != spot || may_have_companions(graph, database))) {
      databases.insert(std::move(database));
    }
  };
  for (const auto& [spot, link] : file.added) add(spot);
  for (const Spot& spot : file.removed) add(spot);
  if (!file.ours || (!file.base && !file.theirs)) return;
  if (file.is_in_use || !file.base || !has_same_bytes(*file.base, *file.ours) ||
      is_brought_back_by(Side::kOurs, file)) {
    for (const auto& [spot, link] : graph.links_in(Side::kOurs, file)) add(spot);
  } else if (file.added.empty()) {
    return;
  }
  for (const auto& [spot, link] : graph.links_in(Side::kTheirs, file)) add(spot);
}

}  // namespace

void set_databases_apart(Graph& graph) {
  std::set<Spot> databases;
  graph.for_each([&](Node& node) {
    if (node.is_regular()) add_databases_of(graph, node, databases);
  });
  for (const Spot& database : databases) find_spent_companions(graph, database);
  std::vector<Node*> contested;
  for (const Spot& database : databases) {
    const std::vector<Node*> members = members_of(graph, database);
    const bool are_they_ahead = is_ahead(graph, members, Side::kTheirs);
    const auto is_torn = [&](const Node* file) { return has_lost_writes(graph, *file); };
    if ((are_they_ahead || std::ranges::any_of(members, is_torn)) &&
        is_ahead(graph, members, Side::kOurs)) {
      contested.insert(contested.end(), members.begin(), members.end());
      continue;
    }
    for (Node* file : members) file->is_outdated |= are_they_ahead;
  }
  while (!contested.empty()) {
    for (Node* file : std::exchange(contested, {})) {
      if (file->is_set_apart) continue;
      std::ranges::copy(fellows_of(graph, *file), std::back_inserter(contested));
      set_apart(graph, *file);
    }
  }
}

}  // namespace strewfs::merging

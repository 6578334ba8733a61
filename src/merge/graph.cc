#include "merge/graph.h"

#include <algorithm>

#include "base/wire.h"
#include "crypto/hash.h"

namespace strewfs::merging {
namespace {

StatePointer read_state(const CatalogView& view, InodeId id) {
  std::optional<Inode> inode = view.inode(id);
  return inode ? std::make_shared<const State>(State{view, id, std::move(*inode)}) : nullptr;
}

// Format 1 has no births. There a number that the base lacks may have been drawn by both sides.
bool is_same_file(const State& one, const State& other, bool is_in_base) {
  if (one.id == InodeId::kRoot) return true;
  if (one.inode.birth != other.inode.birth || ((one.inode.mode ^ other.inode.mode) & S_IFMT) != 0) {
    return false;
  }
  return one.inode.birth != UniqueId::kNone || is_in_base ||
         to_wire(one.inode) == to_wire(other.inode);
}

// A nameless inode belongs to the machine that deleted it, which may be taking it apart.
bool is_theirs_to_free(const Node& node, const State& theirs) {
  if (theirs.inode.links > 0 || !node.ours) return false;
  if (node.base && to_wire(node.base->inode) == to_wire(theirs.inode)) return false;
  return node.ours->inode.links > 0 ||
         (node.is_in_use && theirs.inode.mapped_bytes < node.ours->inode.mapped_bytes);
}

}  // namespace

XattrMap State::xattrs() const {
  XattrMap all;
  view.for_each(make_key(Table::kXattr, id),
                [&](const Record& record) { all.emplace(key_name(record.key, 1), *record.value); });
  return all;
}

bool has_same_bytes(const State& one, const State& other) {
  const Inode& a = one.inode;
  const Inode& b = other.inode;
  if (!S_ISREG(a.mode)) return true;
  if (a.version != b.version || a.size_bytes != b.size_bytes) return false;
  if (a.version != UniqueId::kNone || (a.modified == b.modified && a.changed == b.changed)) {
    return true;
  }
  return std::ranges::equal(one.extents(), other.extents(), [](Extent left, const Extent& right) {
    left.inode = right.inode;
    return left == right;
  });
}

std::uint64_t derive(Derived purpose, const State& state, int attempt) {
  constexpr std::uint64_t kLowest = (std::uint64_t{1} << 32) + 1;
  constexpr std::uint64_t kEnd = std::uint64_t{1} << 62;
  const Inode& inode = state.inode;
  // A file may have another number on another machine, but not another birth.
  const bool needs_id = purpose == Derived::kNumber || inode.birth == UniqueId::kNone;
  std::string seed = to_wire(purpose, attempt, needs_id ? state.id : InodeId::kNone, inode.birth);
  if (purpose != Derived::kNumber) {
    seed += to_wire(inode.version);
    if (inode.version == UniqueId::kNone) seed += to_wire(inode.size_bytes, inode.modified);
  }
  const Digest digest = sha256(as_bytes(seed));
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < sizeof number; ++i) number = number << 8 | digest[i];
  return kLowest + number % (kEnd - kLowest);
}

bool Spot::operator<(const Spot& other) const {
  return std::tie(parent->index, name) < std::tie(other.parent->index, other.name);
}

bool Node::is_root() const {
  const StatePointer& any = theirs ? theirs : ours;
  return any && any->id == InodeId::kRoot;
}

bool Node::is_kept() const {
  if (merged_into != nullptr) return false;
  if (!links) return theirs != nullptr;
  if (!links->empty() || is_root() || has_children || is_in_use) return true;
  const bool is_nameless_in_ours = ours && ours->inode.links == 0;
  if (!theirs) return is_nameless_in_ours && !base && !is_copy;
  if (theirs->inode.links > 0) return is_nameless_in_ours;
  const bool have_we_freed_it = base && base->inode.links == 0 && !ours && !is_left;
  return !have_we_freed_it || !has_same_bytes(*base, *theirs);
}

Outcome& Node::outcome() {
  if (!decided) decided = std::make_unique<Outcome>(Outcome{(theirs ? theirs : ours)->inode});
  return *decided;
}

Node& Node::survivor() {
  Node* node = this;
  while (node->merged_into != nullptr) node = node->merged_into;
  return *node;
}

Graph::Graph(const MergeSides& all_sides, const MergeOptions& merge_options)
    : sides(all_sides), options(merge_options) {
  for (const InodeId id : options.in_use) load(id);
  for (const std::string& key : sides.changed) read_change(key);
}

void Graph::read_change(const std::string& key) {
  switch (table_of(key)) {
    case Table::kConflict:
    case Table::kInode:
    case Table::kXattr:
      if (Node* file = load(InodeId{key_number(key, 0)}).ours) file->may_have_new_attributes = true;
      break;
    case Table::kEntry:
      read_entry_change(InodeId{key_number(key, 0)}, key_name(key, 1));
      break;
    case Table::kExtent:
      if (Node* file = load(InodeId{key_number(key, 0)}).ours) {
        file->changed_offsets.push_back(key_number(key, 1));
      }
      break;
    default:
      break;
  }
}

void Graph::read_entry_change(InodeId parent, std::string_view name) {
  const std::optional<Entry> before = sides.base.entry(parent, name);
  const std::optional<Entry> after = sides.ours.entry(parent, name);
  if (before && after && to_wire(*before) == to_wire(*after)) return;
  const Number directory = load(parent);
  if (Node* old = before && directory.base != nullptr ? load(before->inode).base : nullptr) {
    old->removed.insert({directory.base, before->name});
  }
  if (Node* node = after && directory.ours != nullptr ? load(after->inode).ours : nullptr) {
    node->added.emplace(Spot{directory.ours, after->name}, Link{after->position});
  }
}

Node& Graph::add(std::uint32_t type) {
  Node& node = nodes_.emplace_back();
  node.index = nodes_.size() - 1;
  node.type = type & S_IFMT;
  return node;
}

// One number can stand for another file on each side.
const Graph::Number& Graph::load(InodeId id) {
  const auto [found, is_new] = numbers_.try_emplace(id);
  Number& number = found->second;
  if (!is_new) return number;
  const StatePointer base = read_state(sides.base, id);
  const StatePointer ours = read_state(sides.ours, id);
  const StatePointer theirs = read_state(sides.theirs, id);
  if (base) {
    number.base = &add(base->inode.mode);
    number.base->base = base;
  }
  if (ours) {
    number.ours = base && is_same_file(*base, *ours, true) ? number.base : &add(ours->inode.mode);
    number.ours->ours = ours;
    number.ours->is_in_use = options.in_use.contains(id);
  }
  if (base) pair_with_theirs(*number.base, theirs);
  if (ours && number.ours != number.base) pair_with_theirs(*number.ours, theirs);
  if (theirs && !of_theirs_.contains(id)) {
    Node& foreign = add(theirs->inode.mode);
    foreign.theirs = theirs;
    of_theirs_.emplace(id, &foreign);
  }
  return number;
}

// A join of forks may have given the file another number, or made our base's version a copy.
void Graph::pair_with_theirs(Node& node, StatePointer theirs) {
  const State& known = node.base ? *node.base : *node.ours;
  const bool may_have_moved = node.base || theirs;
  if (theirs && (of_theirs_.contains(theirs->id) || !is_same_file(known, *theirs, !!node.base))) {
    theirs = nullptr;
  }
  if (theirs && is_theirs_to_free(node, *theirs)) node.donor = std::exchange(theirs, nullptr);
  // What is left with no name under the first number is then another machine's to free.
  if ((!theirs || theirs->inode.links == 0) && may_have_moved &&
      known.inode.birth != UniqueId::kNone) {
    StatePointer second = derived_in_theirs(derive(Derived::kNumber, known), known.inode.birth);
    if (second) theirs = std::move(second);
  }
  if (node.base && node.is_regular() && !(theirs && has_same_bytes(known, *theirs))) {
    if (StatePointer copy = their_copy_of(known)) theirs = std::move(copy);
  }
  if (theirs && of_theirs_.emplace(theirs->id, &node).second) node.theirs = std::move(theirs);
}

StatePointer Graph::derived_in_theirs(std::uint64_t number, UniqueId birth) const {
  const InodeId id{number};
  StatePointer found = read_state(sides.theirs, id);
  const bool is_news = found && found->inode.birth == birth && found->inode.links > 0 &&
                       !sides.base.inode(id) && !sides.ours.inode(id);
  return is_news ? found : nullptr;
}

StatePointer Graph::their_copy_of(const State& version) const {
  return derived_in_theirs(derive(Derived::kCopyNumber, version),
                           UniqueId{derive(Derived::kCopyBirth, version)});
}

void Graph::for_each(const std::function<void(Node&)>& visit) {
  // NOLINTNEXTLINE(modernize-loop-convert): a visit may add nodes
  for (std::size_t index = 0; index < nodes_.size(); ++index) visit(nodes_[index]);
}

Node* Graph::find(Side side, InodeId id) {
  const Number& number = load(id);
  if (side == Side::kTheirs) return holder_of(id);
  return side == Side::kBase ? number.base : number.ours;
}

Node* Graph::find(Side side, const Spot& spot) {
  const StatePointer& parent = state(side, *spot.parent);
  const std::optional<Entry> entry =
      parent ? view(side).entry(parent->id, spot.name) : std::nullopt;
  return entry ? find(side, entry->inode) : nullptr;
}

Node* Graph::holder_of(InodeId id) const {
  const auto found = of_theirs_.find(id);
  return found == of_theirs_.end() ? nullptr : found->second;
}

std::vector<std::pair<Spot, Node*>> Graph::their_children(Node& directory) {
  std::vector<std::pair<Spot, Node*>> children;
  if (!directory.theirs) return children;
  sides.theirs.for_each(make_key(Table::kEntry, directory.theirs->id), [&](const Record& record) {
    const Entry entry = to_entry(record);
    if (Node* child = find(Side::kTheirs, entry.inode)) {
      children.emplace_back(Spot{&directory, entry.name}, child);
    }
  });
  return children;
}

const CatalogView& Graph::view(Side side) const {
  if (side == Side::kTheirs) return sides.theirs;
  return side == Side::kBase ? sides.base : sides.ours;
}

const StatePointer& Graph::state(Side side, const Node& node) {
  if (side == Side::kTheirs) return node.theirs;
  return side == Side::kBase ? node.base : node.ours;
}

Links Graph::links_in(Side side, const Node& node) {
  Links found;
  const StatePointer& file = state(side, node);
  if (!file || file->inode.links == 0) return found;
  std::vector<Entry> entries = view(side).entries_of(file->id);
  std::ranges::sort(entries, {}, &Entry::parent);
  for (Entry& entry : entries) {
    if (Node* parent = find(side, entry.parent)) {
      found.emplace(Spot{parent, std::move(entry.name)},
                    Link{entry.position, side == Side::kTheirs});
    }
  }
  return found;
}

Links& Graph::links(Node& node) {
  if (!node.links) node.links = node.their_links = links_in(Side::kTheirs, node);
  return *node.links;
}

Node& Graph::split(Node& node) {
  Node& copy = add(node.type);
  copy.base = node.base;
  copy.ours = std::exchange(node.ours, nullptr);
  copy.donor = node.theirs;
  copy.is_in_use = std::exchange(node.is_in_use, false);
  copy.links.emplace();
  copy.is_copy = node.is_left = true;
  numbers_.at(copy.ours->id).ours = &copy;
  return copy;
}

bool Graph::is_gone(const Extent* extent) const {
  return extent != nullptr && options.has_stripe && !options.has_stripe(extent->stripe);
}

}  // namespace strewfs::merging

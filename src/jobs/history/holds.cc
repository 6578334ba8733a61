#include "jobs/history/holds.h"

#include <set>

#include "base/wire.h"

namespace strewfs {
namespace {

// The key is its first serial, its end and its first stripe.
struct StoredHold {
  std::uint64_t stripe_count = 0;

  static void fields(auto& self, auto& wire) { wire(self.stripe_count); }
};

}  // namespace

// Each span is made to start and end just after a serial that is still in use. Spans that deleted
// snapshots had parted so become one, and a serial can be used again.
Holds::Holds(const CatalogView& catalog) : snapshots_(all_snapshots(catalog)) {
  std::set<std::uint64_t> serials{0};
  for (const Snapshot& snapshot : snapshots_) serials.insert(snapshot.serial);
  next_serial_ = *serials.rbegin() + 1;
  const auto round_down = [&](std::uint64_t serial) {
    return serial == kOpen ? kOpen : *std::prev(serials.lower_bound(serial)) + 1;
  };
  catalog.for_each(make_key(Table::kHold), [&](const Record& record) {
    const Span span(round_down(key_number(record.key, 0)), round_down(key_number(record.key, 1)));
    if (span.first == (span.second == kOpen ? next_serial_ : span.second)) return;
    spans_[span].add({StripeNumber{key_number(record.key, 2)},
                      from_wire<StoredHold>(record.content()).stripe_count});
  });
}

StripeSet Holds::stripes_of(const std::function<bool(const Snapshot&)>& counts) const {
  StripeSet held;
  std::set<std::uint64_t> serials;
  for (const Snapshot& snapshot : snapshots_) {
    if (!counts(snapshot)) continue;
    serials.insert(snapshot.serial);
    for (const StripeRange& range : snapshot.stripes) held.add(range);
  }
  for (const auto& [span, stripes] : spans_) {
    const auto first = serials.lower_bound(span.first);
    if (first != serials.end() && (span.second == kOpen || *first < span.second)) held.add(stripes);
  }
  return held;
}

std::uint64_t Holds::add(const StripeSet& in_use) {
  const std::uint64_t serial = next_serial_++;
  std::map<Span, StripeSet> changed;
  StripeSet held;
  for (auto& [span, stripes] : spans_) {
    if (span.second != kOpen) continue;
    held.add(stripes);
    stripes = stripes.without(changed[{span.first, serial}] = stripes.without(in_use));
  }
  changed[{serial, kOpen}] = in_use.without(held);
  for (const auto& [span, stripes] : changed) spans_[span].add(stripes);
  return serial;
}

void Holds::store(Catalog& catalog) const {
  Changes changes;
  for (const auto& [span, stripes] : spans_) {
    for (const StripeRange& range : stripes.ranges()) {
      changes[make_key(Table::kHold, span.first, span.second, range.first)] =
          to_wire(StoredHold{range.count});
    }
  }
  catalog.for_each(make_key(Table::kHold), [&](const Record& record) {
    if (const auto wanted = changes.try_emplace(record.key).first; wanted->second == record.value) {
      changes.erase(wanted);
    }
  });
  for (const auto& [key, value] : changes) catalog.apply({key, value});
}

StripeSet held_stripes(const CatalogView& catalog) {
  return Holds(catalog).stripes_of([](const Snapshot&) { return true; });
}

StripeSet stripes_in_snapshots(const CatalogView& catalog) {
  return Holds(catalog).stripes_of([](const Snapshot& snapshot) { return !snapshot.is_point(); });
}

}  // namespace strewfs

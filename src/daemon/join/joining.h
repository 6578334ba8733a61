#pragma once

// What the parts of a join work on. join.h has the overview.

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "log/commit.h"
#include "merge/merge.h"
#include "meta/overlay.h"

namespace strewfs {

// The last commit of a history, and a copy of its catalog.
struct ForkSide {
  Commit tip;
  std::unique_ptr<Catalog> catalog;
};

// A state that both sides of a fork have gone on from.
struct ForkBase {
  std::unique_ptr<Catalog> catalog;
  // Else it may be older than where they parted, and lack what one side has deleted since.
  bool is_exact = false;
  std::optional<Anchor> anchor;  // describes it, unless some keeper has a copy of it already
};

// A view with changes laid over it.
class Draft {
 public:
  Draft(const Metadata& metadata, const CatalogView& below)
      : changes_(metadata.make_scratch()), view_(below, changes_) {}

  const CatalogView& operator*() const { return view_; }
  const CatalogView* operator->() const { return &view_; }
  void put(const Record& record) { changes_.put(record); }

 private:
  ChangeSet changes_;
  Overlay view_;
};

struct Joining {
  const ForkBase& base;
  const ForkSide& ours;
  const ForkSide& theirs;
  // If not, nothing of ours may change what theirs has.
  bool is_ours_trusted = true;
  Draft& result;  // over theirs
};

using StoredValue = std::optional<std::string>;
using DifferenceSink =
    std::function<void(const std::string& key, const StoredValue& one, const StoredValue& other)>;

// Visits, in order, the keys that start with `prefix` and at which the two differ.
void for_each_difference(const CatalogView& one, const CatalogView& other, std::string_view prefix,
                         const DifferenceSink& visit);

// `merge_trees` for whole states, in which earlier joins may have given one file two numbers.
Merged merge_states(const Metadata& metadata, const CatalogView& base, const CatalogView& ours,
                    const CatalogView& theirs, const MergeOptions& options);

// Changes to `tree` that name these files incomplete, as a merge does only with those of ours.
Merged name_incomplete(const Metadata& metadata, const CatalogView& tree,
                       const std::set<InodeId>& files, const MergeOptions& options);

}  // namespace strewfs

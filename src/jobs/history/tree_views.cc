#include "jobs/history/tree_views.h"

#include "log/commit_view.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxKeptTreeViews = 4;

}  // namespace

TreeViews::TreeViews(const Metadata& metadata)
    : view_bytes_(metadata.memory_bytes() / 256),
      parts_(std::make_shared<PartCache>(metadata.replicas(), metadata.memory_bytes() / 32)) {}

std::shared_ptr<const CatalogView> TreeViews::of(const std::vector<Run>& runs) {
  const Lock lock(mutex_);
  const auto found =
      std::ranges::find_if(kept_, [&](const auto& kept) { return kept.first == runs; });
  if (found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    kept_.emplace_front(runs,
                        std::make_shared<CommitView>(parts_, Commit{.runs = runs}, view_bytes_));
    if (kept_.size() > kMaxKeptTreeViews) kept_.pop_back();
  }
  return kept_.front().second;
}

}  // namespace strewfs

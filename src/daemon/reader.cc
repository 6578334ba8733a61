#include "daemon/reader.h"

#include "daemon/recorded_policies.h"
#include "volume/runs.h"

namespace strewfs {
namespace {

constexpr Duration kFollowInterval = std::chrono::seconds(2);
constexpr int kMaxLoads = 4;

}  // namespace

Reader::Reader(OpenVolume& open, const OpenOptions& options, Head head, std::string reason,
               Fetcher& fetcher, VfsHost& host)
    : open_(open),
      replicas_(open.volume.replicas()),
      reason_(std::move(reason)),
      uploader_(open.store) {
  open.check_rollback(head, options.accept_rollback);
  load(std::move(head));
  policies_ = rename_backends(recorded_policies(*open.catalog), head_.roster, open.members);
  vfs_ = std::make_unique<Vfs>(
      *open.catalog, uploader_, fetcher, host,
      VfsOptions{.runtime = open.runtime, .policies = policies_, .read_only = true});
}

void Reader::load(Head head) {
  for (int loads = 1;; ++loads) {
    try {
      open_.load_catalog("", head.commit);
      arrive_at(head);
      return;
    } catch (const Error&) {
      // The writer may have merged and removed runs meanwhile.
      const CommitId tried = head.commit.id;
      head = find_head(replicas_);
      if (head.commit.id == tried || loads == kMaxLoads) throw;
    }
  }
}

void Reader::arrive_at(const Head& head) {
  open_.volume.set_roster(head.commit.roster);
  if (head.has_quorum) open_.remember(head.commit.id);
  const std::scoped_lock lock(mutex_);
  head_ = head.commit;
}

Commit Reader::head() {
  const std::scoped_lock lock(mutex_);
  return head_;
}

std::vector<Chore> Reader::chores() {
  return {{"following", kFollowInterval, [this] { refresh(); }}};
}

bool Reader::refresh() {
  const CommitId before = head().last_change;
  const std::scoped_lock following(following_);
  const CommitId known = head().id;
  const Head newest = find_head(replicas_, known);
  if (newest.commit.id > known) {
    const std::optional<std::vector<Run>> runs = runs_since(newest.commit, known);
    if (!runs) {
      vfs_->follow(true, [&](const auto& sink) { read_catalog(replicas_, newest.commit, sink); });
    } else if (!runs->empty()) {
      vfs_->follow(false, [&](const auto& sink) { read_runs(replicas_, *runs, sink); });
    }
  }
  if (newest.commit.id >= known) arrive_at(newest);
  return head().last_change != before;
}

std::vector<std::string> Reader::problems() {
  if (reason_.empty()) return {};
  return {"read-only: " + reason_};
}

}  // namespace strewfs

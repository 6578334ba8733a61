#include "daemon/durability.h"

#include "base/log.h"
#include "daemon/publisher.h"

namespace strewfs {
namespace {

// For so long after a file was closed, another close is likely, and should find all in the journal.
constexpr Duration kWriteThroughTime = std::chrono::seconds(2);
// A checkpoint holds the catalog's lock for a moment, so it waits for a pause in the work.
constexpr Duration kIdleTimeBeforeCheckpoint = std::chrono::seconds(2);

}  // namespace

Durability::Durability(Journal& journal, CatalogStore& catalog,
                       std::function<Publisher*()> publisher, bool is_local, Clock& clock)
    : journal_(journal),
      catalog_(catalog),
      publisher_(std::move(publisher)),
      is_local_(is_local),
      clock_(clock) {}

void Durability::commit() {
  if (Publisher* publisher = publisher_()) return publisher->commit();
  if (catalog_.branch_state().is_empty) return;
  fail(Fault::kUnavailable,
       "the backends cannot be written, so the changes wait in the journal; see `strewfs status`");
}

bool Durability::is_paused() const {
  const Publisher* publisher = publisher_();
  return publisher != nullptr && publisher->is_paused();
}

bool Durability::try_to_commit() {
  try {
    commit();
    return true;
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
}

void Durability::sync() {
  if (!is_local_) return commit();
  try {
    journal_.sync();
  } catch (const Error&) {
    if (!try_to_commit()) throw;
  }
}

void Durability::keep(KeepCause cause) {
  try {
    const bool is_written = journal_.try_write();
    const Publisher* publisher = publisher_();
    const bool may_commit =
        publisher != nullptr && publisher->can_store() && !(is_local_ && is_paused());
    if (!is_written && cause != KeepCause::kInPassing && !(may_commit && try_to_commit())) {
      journal_.write();
    }
  } catch (const Error& error) {
    log::debug("{}", error.what());
    if (cause != KeepCause::kInPassing && !try_to_commit()) throw;
  }
  if (cause == KeepCause::kClosedWithBytes)
    writes_through_until_ = clock_.now() + kWriteThroughTime;
}

void Durability::keep_pace() {
  if (clock_.now() < writes_through_until_.load()) keep(KeepCause::kInPassing);
}

// One batch at a time, so that a write waits no longer than it must.
bool Durability::try_to_free_room() {
  KeptCatalog& kept = journal_.kept_catalog();
  if (catalog_.branch_state().is_empty) return kept.log_bytes() > 0 && kept.checkpoint(catalog_);
  Publisher* publisher = publisher_();
  if (publisher == nullptr || !publisher->can_store() || is_paused()) return false;
  try {
    publisher->commit_batch();
    return true;
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
}

void Durability::make_journal_room(std::uint64_t size_bytes) {
  for (;;) {
    try {
      journal_.write();
      journal_.reserve(size_bytes);
      is_refusing_ = false;
      return;
    } catch (const Error& error) {
      if (try_to_free_room()) continue;
      if (!is_refusing_.exchange(true)) {
        log::error("changes are refused: {}{}", error.what(),
                   is_paused() ? "; uploads are paused until `strewfs resume`" : "");
      }
      throw;
    }
  }
}

void Durability::tend() {
  if (is_local_ || is_paused()) keep(KeepCause::kInPassing);
  KeptCatalog& kept = journal_.kept_catalog();
  const Instant now = clock_.now();
  if (!kept.wants_checkpoint() || !catalog_.branch_state().is_empty) idle_since_ = now;
  if (now - idle_since_ < kIdleTimeBeforeCheckpoint) return;
  idle_since_ = now;
  kept.checkpoint(catalog_);
}

}  // namespace strewfs

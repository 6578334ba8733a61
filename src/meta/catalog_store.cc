#include "meta/catalog_store.h"

#include <utility>
#include "base/error.h"

namespace strewfs {

void CatalogStore::install(std::unique_ptr<Catalog> catalog) {
  std::weak_ptr<const CatalogView> replaced;
  {
    const Lock lock(mutex_);
    earlier_changes_ += 1 + (catalog_ ? catalog_->change_count() : 0);
    catalog_ = std::move(catalog);
    changed_since_.reset();
    replaced = std::exchange(stand_in_, nullptr);
    has_stand_in_ = false;
  }
  while (!replaced.expired()) clock_.sleep_for(std::chrono::milliseconds(1));
}

void CatalogStore::set_stand_in(std::shared_ptr<const CatalogView> view) {
  const Lock lock(mutex_);
  stand_in_ = std::move(view);
  has_stand_in_ = true;
}

std::shared_ptr<const CatalogView> CatalogStore::stand_in() const {
  if (!has_stand_in_) return nullptr;
  const Lock lock(mutex_);
  return stand_in_;
}

LiveView::LiveView(const CatalogStore& store)
    : lock_(store.mutex_),
      stand_in_(store.stand_in_),
      view_(stand_in_ ? stand_in_.get() : store.catalog_.get()) {
  if (stand_in_) lock_.unlock();
}

LiveView CatalogStore::view() const {
  return LiveView(*this);
}

UserTransaction CatalogStore::begin_user() {
  return UserTransaction(*this);
}

JobTransaction CatalogStore::begin_job() {
  return JobTransaction(*this);
}

Catalog& CatalogStore::current() {
  require(is_in_transaction());
  if (has_stand_in_) fail(Fault::kUnavailable, "the catalog is not loaded yet; try again");
  return *catalog_;
}

bool CatalogStore::is_stripe_in_use(StripeNumber number) const {
  const Lock lock(mutex_);
  return catalog_->is_stripe_in_use(number);
}

std::unique_ptr<Catalog> CatalogStore::make_replacement() const {
  const Lock lock(mutex_);
  return catalog_->make_replacement();
}

std::uint64_t CatalogStore::change_count() const {
  const Lock lock(mutex_);
  return earlier_changes_ + (catalog_ ? catalog_->change_count() : 0);
}

CatalogStore::BranchState CatalogStore::branch_state() const {
  const Lock lock(mutex_);
  const Branch& branch = catalog_->branch();
  return {.is_empty = branch.empty(),
          .has_waiting = !branch.waiting().empty(),
          .has_batches = branch.has_batches(),
          .version = branch.version(),
          .ready_bytes = branch.ready_bytes(),
          .size_bytes = branch.size_bytes()};
}

std::optional<Instant> CatalogStore::changed_since() const {
  const Lock lock(mutex_);
  return changed_since_;
}

std::optional<Instant> CatalogStore::unsent_since() const {
  const Lock lock(mutex_);
  return cut_since_ ? cut_since_ : changed_since_;
}

void CatalogStore::enter() {
  writer_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

// Changes that are waiting or sent have had their attempt, and the committer knows if that failed.
void CatalogStore::leave() {
  const Branch& branch = catalog_->branch();
  if (branch.has_cut_changes() && !cut_since_) cut_since_ = changed_since_.value_or(clock_.now());
  if (!branch.has_cut_changes() && branch.ready().empty()) cut_since_.reset();
  if (branch.open().empty() && branch.ready().empty()) {
    changed_since_.reset();
  } else if (!changed_since_) {
    changed_since_ = clock_.now();
  }
  writer_.store({}, std::memory_order_relaxed);
}

void UserTransaction::cut() {
  store_.current().cut();
  if (!store_.cut_since_) store_.cut_since_ = store_.changed_since_;
  store_.changed_since_.reset();
}

void UserTransaction::end() {
  if (!lock_) return;
  store_.leave();
  lock_.unlock();
}

void UserTransaction::wait_until(std::condition_variable& signal, Instant deadline) {
  store_.leave();
  store_.clock_.wait_until(signal, lock_, deadline);
  store_.enter();
}

}  // namespace strewfs

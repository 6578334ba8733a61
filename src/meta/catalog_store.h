#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/mutex.h"
#include "meta/catalog.h"

// The one owner of the live catalog, and of its lock. There are three ways in, and each holds the
// lock for as long as it lives:
//
//   LiveView         reads, and sees all of any transaction or none of it
//   UserTransaction  one operation of the filesystem; its changes wait for the user's stripes
//   JobTransaction   one step of a job; its changes are published ahead of those (see branch.h)
//
// A cut falls between two transactions, never inside one. No transaction is rolled back, so it
// makes its checks first and its changes last. A thread has one of the three at a time, calls no
// backend meanwhile, and keeps no reference to the catalog afterwards.
//
// Until the catalog is loaded, a *stand-in* may take its place: a thread-safe view of a commit on
// the backends. A LiveView then shows that and holds no lock, and a transaction has no catalog to
// give.
namespace strewfs {

class LiveView;
class UserTransaction;
class JobTransaction;

// Thread-safe. Whoever has it as `const` can only read.
class CatalogStore {
 public:
  // It has no catalog until `install`.
  explicit CatalogStore(Clock& clock) : clock_(clock) {}

  // Takes over `catalog`, in the place of any earlier one and of the stand-in. It returns once
  // nobody reads the stand-in any more, so no change can overtake such a read.
  void install(std::unique_ptr<Catalog> catalog);
  // In the place of an empty catalog, or of the stand-in before.
  void set_stand_in(std::shared_ptr<const CatalogView> view);
  // Null if there is none.
  std::shared_ptr<const CatalogView> stand_in() const;

  [[nodiscard]] LiveView view() const;
  [[nodiscard]] UserTransaction begin_user();
  [[nodiscard]] JobTransaction begin_job();
  // The catalog, for code that runs inside its caller's transaction. Aborts if this thread has
  // none.
  Catalog& current() NO_THREAD_SAFETY_ANALYSIS;
  bool is_in_transaction() const {
    return writer_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  // As the Catalog's methods of these names.
  bool is_stripe_in_use(StripeNumber number) const;
  std::unique_ptr<Catalog> make_replacement() const;
  std::uint64_t change_count() const;

  // How the branch stands, at one moment.
  struct BranchState {
    bool is_empty = true;
    bool has_waiting = false;
    bool has_batches = false;
    std::uint64_t version = 0;
    std::uint64_t ready_bytes = 0;
    std::uint64_t size_bytes = 0;
  };
  BranchState branch_state() const;
  // When the oldest change that still needs an attempt to commit was made.
  std::optional<Instant> changed_since() const;
  // When the oldest change that is not acknowledged was made.
  std::optional<Instant> unsent_since() const;

 private:
  friend class LiveView;
  friend class UserTransaction;

  // These two and `current` run under a transaction's lock, which clang cannot follow into an
  // object.
  void enter();
  void leave() NO_THREAD_SAFETY_ANALYSIS;

  Clock& clock_;
  std::atomic<bool> has_stand_in_ = false;  // spares each read a turn of the lock
  std::atomic<std::thread::id> writer_;     // the thread that is in a transaction
  mutable Mutex mutex_;
  std::unique_ptr<Catalog> catalog_ GUARDED_BY(mutex_);
  std::uint64_t earlier_changes_ GUARDED_BY(mutex_) = 0;  // of the catalogs before that
  std::shared_ptr<const CatalogView> stand_in_ GUARDED_BY(mutex_);
  std::optional<Instant> changed_since_ GUARDED_BY(mutex_);
  std::optional<Instant> cut_since_ GUARDED_BY(mutex_);  // of the changes that have had an attempt
};

class LiveView {
 public:
  const CatalogView& operator*() const { return *view_; }
  const CatalogView* operator->() const { return view_; }

 private:
  friend class CatalogStore;
  explicit LiveView(const CatalogStore& store);

  Lock lock_;
  std::shared_ptr<const CatalogView> stand_in_;
  const CatalogView* view_;
};

class UserTransaction {
 public:
  UserTransaction(UserTransaction&&) = default;
  ~UserTransaction() { end(); }

  Catalog& operator*() const { return store_.current(); }
  Catalog* operator->() const { return &store_.current(); }

  // Cuts the branch after this transaction's changes so far.
  void cut() NO_THREAD_SAFETY_ANALYSIS;  // `current` checks the lock
  // Ends it before its scope does.
  void end() NO_THREAD_SAFETY_ANALYSIS;  // it checks that the lock is held
  // Ends it, waits for `signal`, and begins anew.
  void wait_until(std::condition_variable& signal, Instant deadline);

 private:
  friend class CatalogStore;
  explicit UserTransaction(CatalogStore& store) : store_(store), lock_(store.mutex_) {
    store.enter();
  }

  CatalogStore& store_;
  Lock lock_;
};

class JobTransaction {
 public:
  Catalog& operator*() const { return *transaction_; }
  Catalog* operator->() const { return &*transaction_; }

 private:
  friend class CatalogStore;
  explicit JobTransaction(CatalogStore& store) : transaction_(store.begin_user()) {}

  const UserTransaction transaction_;
  const Catalog::JobScope scope_{*transaction_};
};

}  // namespace strewfs

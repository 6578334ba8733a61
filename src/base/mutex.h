#pragma once

#include <mutex>

// Locks that say what they guard. `scripts/lint` has clang check these declarations on
// every path; other compilers ignore them.
//
//   int count_ GUARDED_BY(mutex_);   is touched only while `mutex_` is held
//   void grow() REQUIRES(mutex_);    is called only while it is held
//
// Clang looks at a lambda by itself, so one that runs under a lock says so too:
// `[&]() REQUIRES(mutex_) { ... }`.

#ifdef __clang__
#define STREWFS_LOCKING(attribute) __attribute__((attribute))
#else
#define STREWFS_LOCKING(attribute)
#endif

#define GUARDED_BY(mutex) STREWFS_LOCKING(guarded_by(mutex))
// Of a pointer, which may itself be read at any time.
#define PT_GUARDED_BY(mutex) STREWFS_LOCKING(pt_guarded_by(mutex))
#define REQUIRES(...) STREWFS_LOCKING(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) STREWFS_LOCKING(locks_excluded(__VA_ARGS__))
// Of a function that returns a Lock.
#define ACQUIRE(...) STREWFS_LOCKING(acquire_capability(__VA_ARGS__))
// Of a mutex that is always taken before those named.
#define ACQUIRED_BEFORE(...) STREWFS_LOCKING(acquired_before(__VA_ARGS__))
// The last resort. A comment beside it says why the function is safe.
#define NO_THREAD_SAFETY_ANALYSIS STREWFS_LOCKING(no_thread_safety_analysis)

namespace strewfs {

// Is taken through a Lock. Not recursive.
class STREWFS_LOCKING(capability("mutex")) Mutex {
 private:
  friend class Lock;
  friend class Unlocked;
  std::mutex mutex_;
};

// Holds a Mutex until it is destroyed or unlocked. A std::condition_variable can wait on it.
class STREWFS_LOCKING(scoped_lockable) Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(Mutex& mutex) ACQUIRE(mutex) : unique_lock(mutex.mutex_) {}
  Lock(Mutex& mutex, std::defer_lock_t tag) EXCLUDES(mutex) : unique_lock(mutex.mutex_, tag) {}
  Lock(Lock&&) = default;
  ~Lock() STREWFS_LOCKING(release_capability()) = default;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the same, with their declarations
  void lock() ACQUIRE() { unique_lock::lock(); }
  bool try_lock() STREWFS_LOCKING(try_acquire_capability(true)) { return unique_lock::try_lock(); }
  void unlock() STREWFS_LOCKING(release_capability()) { unique_lock::unlock(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

// Lets go of a Mutex for as long as it lives: for a function whose caller holds the Lock.
class STREWFS_LOCKING(scoped_lockable) Unlocked {
 public:
  explicit Unlocked(Mutex& mutex) STREWFS_LOCKING(release_capability(mutex))
      : mutex_(mutex.mutex_) {
    mutex_.unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() STREWFS_LOCKING(release_capability()) { mutex_.lock(); }

 private:
  std::mutex& mutex_;
};

}  // namespace strewfs

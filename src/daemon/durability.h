#pragma once

#include <atomic>
#include <functional>

#include "journal/journal.h"

namespace strewfs {

class Publisher;

// Decides what a write, a `close` and an `fsync` wait for: the journal or the backends. Each turns
// to the other when its first choice fails. It has no lock of its own. Thread-safe.
//
//            `durability: backends`                     `durability: local`
//   write    room in memory and on the backends         room in the journal
//   close    the journal; a commit if the bytes have    the journal
//            left memory already
//   fsync    a commit                                   a sync of the journal
class Durability {
 public:
  // `publisher` gives null while the backends cannot be written.
  Durability(Journal& journal, CatalogStore& catalog, std::function<Publisher*()> publisher,
             bool is_local, Clock& clock);

  // As the methods of VfsHost with these names.
  void commit();
  void sync();
  void keep(KeepCause cause);
  void keep_pace();
  void make_journal_room(std::uint64_t size_bytes);

  // For a timer: writes a tail that no `close` has, and makes checkpoints.
  void tend();

 private:
  bool is_paused() const;
  bool try_to_commit();
  bool try_to_free_room();

  Journal& journal_;
  CatalogStore& catalog_;
  const std::function<Publisher*()> publisher_;
  const bool is_local_;
  Clock& clock_;
  std::atomic<Instant> writes_through_until_ = Instant::min();
  std::atomic<bool> is_refusing_ = false;  // so that the log says why only once
  Instant idle_since_{};                   // only the timer touches it
};

}  // namespace strewfs

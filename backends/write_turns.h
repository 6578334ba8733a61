#pragma once

#include <condition_variable>
#include <set>

#include "backends/backend.h"
#include "base/mutex.h"

namespace strewfs {

// One put of a name at a time, for backends that write in place. An abandoned put that wakes up
// later would otherwise truncate or remove what its retry has stored. Thread-safe.
class WriteTurns {
 public:
  class Turn {
   public:
    // Waits for the name's turn. Throws kUnavailable if the call is cancelled meanwhile.
    Turn(WriteTurns& turns, ObjectName name, const Call& call);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    WriteTurns& turns_;
    const ObjectName name_;
  };

 private:
  Mutex mutex_;
  std::set<ObjectName> being_written_ GUARDED_BY(mutex_);
  std::condition_variable write_ended_;
};

}  // namespace strewfs

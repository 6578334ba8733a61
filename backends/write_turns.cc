#include "backends/write_turns.h"

#include "backends/pacer.h"
#include "base/error.h"

namespace strewfs {

WriteTurns::Turn::Turn(WriteTurns& turns, ObjectName name, const Call& call)
    : turns_(turns), name_(std::move(name)) {
  Lock lock(turns_.mutex_);
  while (!turns_.being_written_.insert(name_).second) {
    if (call.cancelled()) fail(Fault::kUnavailable, "an earlier write of {} still hangs", name_);
    turns_.write_ended_.wait_for(lock, kCancelPollInterval);
  }
}

WriteTurns::Turn::~Turn() {
  const Lock lock(turns_.mutex_);
  turns_.being_written_.erase(name_);
  turns_.write_ended_.notify_all();
}

}  // namespace strewfs

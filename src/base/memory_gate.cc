#include "base/memory_gate.h"

namespace strewfs {

MemoryGate::Pass::Pass(MemoryGate& gate, std::uint64_t size_bytes)
    : gate_(gate), size_bytes_(size_bytes) {
  Lock lock(gate.mutex_);
  const std::uint64_t ticket = gate.next_ticket_++;
  while (ticket != gate.now_serving_ ||
         (gate.used_bytes_ > 0 && gate.used_bytes_ + size_bytes > gate.limit_bytes_)) {
    gate.clock_.wait_until(gate.changed_, lock, gate.clock_.now() + std::chrono::seconds(1));
  }
  gate.used_bytes_ += size_bytes;
  ++gate.now_serving_;
  gate.changed_.notify_all();
}

MemoryGate::Pass::~Pass() {
  const Lock lock(gate_.mutex_);
  gate_.used_bytes_ -= size_bytes_;
  gate_.changed_.notify_all();
}

}  // namespace strewfs

#pragma once

#include "backends/backend.h"
#include "pool/backend_health.h"
#include "pool/call_queue.h"

namespace strewfs {

// A put failed on a backend that is full, or that is known to answer reads.
class RefusedPut : public Error {
 public:
  explicit RefusedPut(const Error& error) : Error(error) {}
};

// Passes one job's calls on to a backend, and tells its BackendHealth how they went.
class MeteredBackend final : public Backend {
 public:
  MeteredBackend(Backend& backend, BackendHealth& health, Clock& clock, Job& job)
      : backend_(backend), health_(health), clock_(clock), job_(job) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override;
  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override;
  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override;
  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override;
  void remove(const ObjectName& name, Call& call) override;
  void create(Call& call) override { backend_.create(call); }
  std::optional<Space> space(Call& call) override;
  VersionStore* versions() override { return backend_.versions(); }

 private:
  bool is_refusal(const Error& error, Call& call);
  bool is_missing(const ObjectName& name, Call& call);

  Backend& backend_;
  BackendHealth& health_;
  Clock& clock_;
  Job& job_;
  bool has_put_ = false;
};

}  // namespace strewfs

#pragma once

#include "backends/backend.h"
#include "store/vitals.h"

namespace strewfs {

// Passes calls on to a backend, and tells its vitals how they went.
class MeteredBackend final : public Backend {
 public:
  MeteredBackend(Backend& backend, Vitals& vitals, Clock& clock, Lane lane)
      : backend_(backend), vitals_(vitals), clock_(clock), lane_(lane) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override;
  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override;
  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override;
  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override;
  void remove(const ObjectName& name, Call& call) override;
  void create(Call& call) override { backend_.create(call); }
  std::optional<Space> space(Call& call) override { return backend_.space(call); }

 private:
  Backend& backend_;
  Vitals& vitals_;
  Clock& clock_;
  const Lane lane_;
};

}  // namespace strewfs

#include "backends/connection_limit.h"

#include "backends/call_gate.h"
#include "backends/versions.h"

namespace strewfs {
namespace {

class LimitedBackend final : public Backend, private VersionStore {
 public:
  LimitedBackend(std::shared_ptr<Backend> backend, std::uint32_t connections)
      : backend_(std::move(backend)), all_(connections), large_(connections - 1) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    const Turn turn(*this, call, bytes.size());
    backend_->put(name, bytes, call);
  }

  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override {
    const Turn turn(*this, call, out.size());
    backend_->get(name, offset, out, call);
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override {
    const Turn turn(*this, call);
    return backend_->get_all(name, max_bytes, call);
  }

  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override {
    const Turn turn(*this, call);
    return backend_->list(folder, call);
  }

  void remove(const ObjectName& name, Call& call) override {
    const Turn turn(*this, call);
    backend_->remove(name, call);
  }

  void create(Call& call) override {
    const Turn turn(*this, call);
    backend_->create(call);
  }

  std::optional<Space> space(Call& call) override {
    const Turn turn(*this, call);
    return backend_->space(call);
  }

  bool is_remote() const override { return backend_->is_remote(); }
  VersionStore* versions() override { return backend_->versions() != nullptr ? this : nullptr; }

 private:
  class Turn {
   public:
    Turn(LimitedBackend& backend, Call& call, std::uint64_t size_bytes = 0) {
      if (size_bytes > kLargeCallBytes) among_large_.emplace(backend.large_, 1, call);
      among_all_.emplace(backend.all_, 1, call);
    }

   private:
    std::optional<CallGate::Pass> among_large_;
    std::optional<CallGate::Pass> among_all_;
  };

  std::vector<ObjectVersion> list_versions(const std::string& prefix, Call& call) override {
    const Turn turn(*this, call);
    return backend_->versions()->list_versions(prefix, call);
  }

  void get_version(const ObjectVersion& version, std::uint64_t offset, MutableByteView out,
                   Call& call) override {
    const Turn turn(*this, call, out.size());
    backend_->versions()->get_version(version, offset, out, call);
  }

  std::string get_whole_version(const ObjectVersion& version, std::size_t max_bytes,
                                Call& call) override {
    const Turn turn(*this, call);
    return backend_->versions()->get_whole_version(version, max_bytes, call);
  }

  Retention retention(Call& call) override {
    const Turn turn(*this, call);
    return backend_->versions()->retention(call);
  }

  const std::shared_ptr<Backend> backend_;
  CallGate all_;
  CallGate large_;
};

}  // namespace

std::shared_ptr<Backend> limit_connections(std::shared_ptr<Backend> backend,
                                           std::uint32_t connections) {
  return std::make_shared<LimitedBackend>(std::move(backend), connections);
}

}  // namespace strewfs

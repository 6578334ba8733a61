#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/error.h"

namespace strewfs {

// A backend in memory that fails as it is told to, and remembers what it was asked. Thread-safe.
class FakeBackend final : public Backend {
 public:
  enum class Verb : std::uint8_t { kPut, kGet, kList, kRemove, kCreate, kSpace };
  struct Request {
    Verb verb;
    std::string name;  // of the object or folder
    Range range;       // of a put or a ranged get
  };
  // Runs before each request takes effect, with no lock held. It may throw, wait or count.
  using Hook = std::function<void(const Request&, Call&)>;
  // What a put that fails leaves behind.
  enum class Remains : std::uint8_t { kNothing, kTorn, kWhole };
  using Objects = std::map<ObjectName, std::string>;

  explicit FakeBackend(Clock& clock = system_clock()) : clock_(clock) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override;
  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override;
  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override;
  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override;
  void remove(const ObjectName& name, Call& call) override;
  void create(Call& call) override;
  std::optional<Space> space(Call& call) override;

  // Every request fails so from now on; none does, given nothing.
  void fail_with(std::optional<Fault> fault);
  void set_remains(Remains remains);
  void set_hook(Hook hook);
  // Every request takes this long on the clock, in silence.
  void set_delay(Duration delay);
  // Puts beyond it fail with kFull, and `space` tells of it.
  void set_capacity(std::uint64_t capacity_bytes);
  // Requests hang until `thaw`, deaf to cancelling, as on a dead mount. Needs real threads.
  void freeze();
  void thaw();

  Objects objects() const;
  // Changes what is stored behind the volume's back: damage, loss or a rollback.
  void tamper(const std::function<void(Objects&)>& change);
  std::uint64_t used_bytes() const;
  // Every request so far, failed ones too.
  std::vector<Request> requests() const;
  std::vector<Request> requests(Verb verb) const;
  void forget_requests();

 private:
  void receive(const Request& request, Call& call);
  const std::string& find(const ObjectName& name) const;
  std::uint64_t sum_sizes() const;

  Clock& clock_;
  mutable std::mutex mutex_;
  std::condition_variable thawed_;
  Objects objects_;
  std::vector<Request> requests_;
  std::optional<Fault> fault_;
  Remains remains_ = Remains::kNothing;
  Hook hook_;
  Duration delay_{};
  std::optional<std::uint64_t> capacity_bytes_;
  bool frozen_ = false;
};

}  // namespace strewfs

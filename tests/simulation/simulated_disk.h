#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/disk.h"
#include "tests/simulation/chance.h"

namespace strewfs::simulation {

// One machine's disk. The files are real ones, and it remembers what a power cut would leave of
// them: any of the sectors and names that have not been synced, whatever their order.
class SimulatedDisk final : public Disk {
 public:
  enum class Condition : std::uint8_t {
    kFine,
    kFull,     // no file grows beyond what is reserved for it
    kFailing,  // some writes fail half way, and some syncs fail and lose what they should cover
    kDead,     // the process has died, so nothing that it still does has any effect
  };

  explicit SimulatedDisk(Chance& chance) : chance_(chance) {}

  std::unique_ptr<DiskFile> open(const std::string& path, Mode mode) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;
  std::uint64_t free_bytes(const std::string& /*path*/) override { return kGiB; }

  // As sync(1).
  void sync_all();
  // No file may be open for these. The second is for before the files are changed from outside.
  void cut_power();
  void forget();

  Condition condition = Condition::kFine;
  bool ignores_syncs = false;  // for a planted fault
  bool has_refused = false;
  // Is told of each call that changes something, and may set the condition.
  std::function<void(const std::string& path)> before_change;

 private:
  class File;
  // A write; or with no bytes, a truncation to `offset`.
  struct Change {
    std::uint64_t offset = 0;
    std::optional<std::string> bytes;

    void apply_to(std::string& contents) const;
  };
  struct Inode {
    std::string durable;
    std::vector<Change> unsynced;
    std::uint64_t reserved_bytes = 0;

    void sync();
  };
  // All that a path has named since its directory was synced, the present last. Null for nothing.
  using History = std::vector<std::shared_ptr<Inode>>;

  History& history_of(const std::string& path);
  void begin_change(const std::string& path);
  [[noreturn]] void refuse_change(const std::string& path);
  bool fails_now() { return condition == Condition::kFailing && chance_.one_in(4); }

  Chance& chance_;
  std::map<std::string, History> names_;
};

}  // namespace strewfs::simulation

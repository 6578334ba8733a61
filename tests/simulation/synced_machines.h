#pragma once

#include <set>

#include "base/wire.h"
#include "jobs/gc/gc.h"
#include "tests/simulation/world.h"
#include "tests/unit/support/fake_backend.h"

namespace strewfs::simulation {

constexpr int kBackends = 3;

// A machine, with its own copy of the backends.
struct Side {
  std::string name;
  std::array<std::shared_ptr<FakeBackend>, kBackends> backends;
  std::unique_ptr<Daemon> daemon;
  std::map<InodeId, std::string> written;  // since the fork, and not deleted
  std::set<InodeId> touched;
  std::set<InodeId> appended;  // to bytes from before the fork
};

// Two machines that write apart, on copies of the backends that a sync client then joins. The seed
// draws what both do, and the order in which their objects arrive.
class SyncedMachines {
 public:
  explicit SyncedMachines(std::uint64_t seed);
  Config config_of(const std::string& machine) const;
  Environment environment_of(Side& side);
  void mount(Side& side);
  static void unmount(Side& side);

  std::string draw_text();
  static std::string text_of(Side& side, InodeId file);
  void write(Side& side, InodeId file, std::uint64_t offset);
  static InodeId make(Side& side, Place place, std::uint32_t mode);
  static std::vector<Entry> entries_of(Side& side, std::uint32_t type);
  // One change of a file or folder, drawn from the seed.
  void edit(Side& side);
  // Edits, with commits, remounts and jobs in between.
  void work(Side& side, int steps);

  static void renew(Side& side);
  static GcReport collect(Side& side, Duration grace);
  // Mounts for long enough to take in the other histories. Gives the last commit with a change.
  CommitId absorb_all(Side& side);

  // Carries across one in `odds` of the new objects, and perhaps the deletions. Nothing new in the
  // folder `late` is carried.
  void sync(int odds = 1, bool deletes = true, std::string_view late = "");
  // Gives the second machine a copy of what the first has, and leaves both mounted.
  void fork();

  Chance chance;
  std::unique_ptr<Random> random =
      make_stream_random(Key(sha256(as_bytes(to_wire(chance.draw())))));
  FakeClock clock;
  ScratchDirectory directory;
  std::array<Side, 2> sides{Side{.name = "first"}, Side{.name = "second"}};
  Side& first = sides[0];
  Side& second = sides[1];
  std::array<std::set<ObjectName>, kBackends> synced;
  bool frees_at_once = chance.one_in(4);
  const bool forks_amid_mount = chance.one_in(3);
  std::map<InodeId, std::string> base;
  std::set<std::string> versions;
  int count = 0;
};

}  // namespace strewfs::simulation

#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "daemon/daemon.h"
#include "jobs/members/key_change.h"
#include "tests/simulation/clocks.h"
#include "tests/simulation/layout.h"
#include "tests/simulation/network.h"
#include "tests/simulation/oracle.h"
#include "tests/simulation/point_oracle.h"
#include "tests/simulation/scratch_directory.h"
#include "tests/simulation/simulated_disk.h"
#include "tests/simulation/snapshot_oracle.h"
#include "tests/unit/fs/random_operations.h"

namespace strewfs::simulation {

// A state directory, and at most one process that has the volume open.
struct Machine {
  int number = 0;
  std::string state_dir;
  std::optional<MachineClock> clock;
  std::shared_ptr<Line> line;
  std::optional<SimulatedDisk> disk;
  std::unique_ptr<Daemon> daemon;
  std::optional<Model> model;         // what a writer's files must be
  SharedState state;                  // the same, unless they were edited since
  std::string passphrase;             // that opened the volume
  std::set<InodeId> conflict_copies;  // which it may remove by itself
  std::string snapshot;               // what a reader shows, if not the newest commit

  // What a call that is under way came from.
  enum class Doing : std::uint8_t { kNothing, kWork, kEditing, kOpeningOrClosing };
  Doing doing = Doing::kNothing;
  bool doomed = false;       // it has crashed in the middle of a call, which is yet to return
  bool is_adrift = false;    // with that crash, its files have left the model behind
  bool loses_power = false;  // with that crash
  std::optional<std::uint64_t> disk_changes_left;  // until it crashes in one
  bool has_used_disk = false;                      // during the edit that is under way
  bool is_offline = false;              // it takes changes, and has yet to reach the backends
  bool is_overwriting = false;          // a file, which other threads leave alone meanwhile
  std::uint64_t overwritten_bytes = 0;  // the old size of that file
  bool has_caught_up = false;           // since it was mounted
  bool has_failed_fsync = false;        // and has tried no commit since

  bool writes() const { return model.has_value(); }
  // Whether it was mounted for writing, and so far only reads.
  bool awaits_quorum() const { return daemon && daemon->wants_to_write() && !writes(); }
  // Whether it has met a key that it cannot open.
  bool is_shut_out() const;
};

// So that no time goes into Argon2.
constexpr Argon2Cost kCheapCost{.memory_kib = 8, .passes = 1, .lanes = 1};

Commit head_of(Daemon& daemon);
// The work of `key add`; and of a rotation for all slots but those named `leaving`, with one of
// that name under `passphrase` unless that is empty. "*" names all.
Reshare plan_new_slot(Metadata& metadata, const std::string& name, const std::string& passphrase);
Reshare plan_rotation(Metadata& metadata, const std::string& leaving = "",
                      const std::string& passphrase = "");
// Those that the model holds.
std::vector<InodeId> regular_files(const Model& model);
// In both the filesystem and the model.
InodeId make_file(Machine& machine, Place place, std::uint32_t mode);

// Why something failed, if it did. With faults about, that alone breaks no promise.
using Failure = std::optional<Error>;

// A volume, its providers and three machines, on one thread and a clock of its own. Each move keeps
// the oracle informed, and notes in the journal any promise that it finds broken.
class World {
 public:
  struct Options {
    std::uint64_t seed = 0;
    std::optional<Layout> layout;  // drawn from the seed if there is none
    Plant plant = Plant::kNone;
    bool verbose = false;
  };

  // The volume is made, with a few files, and nothing has it open.
  explicit World(const Options& options);
  ~World();

  // A mount is checked against the oracle, all files being read.
  Failure mount_writer(Machine& machine, bool break_lease = false, bool keep_policies = false,
                       OpenOptions::Access access = OpenOptions::Access::kWrite);
  // With its line cut. The line stays so.
  Failure mount_offline(Machine& machine);
  Failure mount_reader(Machine& machine, const std::string& snapshot = "");
  void check_reader(Machine& machine);
  // Whether the slot that it was mounted with is certain to open the newest key.
  bool is_served(const Machine& machine) const;
  // Reads every snapshot and point on a machine that has never seen the volume.
  void check_snapshots();
  // Compares all of a writer's files with its model.
  void check_writer(Machine& machine);
  Failure close(Machine& machine, bool leaves_unsent = false);
  void crash(Machine& machine);
  // The writer gets a signal, and is killed before it can close. `follow` tells the model what
  // the signal has done to the files.
  void stop(Machine& machine, const std::function<void()>& follow);
  // The machine is not awake during `meanwhile`.
  void pause(Machine& machine, const std::function<void()>& meanwhile);
  void mend_line(Machine& machine);
  // Stops the other machines, and lets go of what the volume holds for them. False if it held none.
  bool forget_others(Machine& writer);
  // Re-forms the volume if it has no quorum. `lost` is told whom it goes on without.
  Failure recover(Machine& machine, std::vector<std::string>& lost);

  // The local disk. Those that change it from outside need a machine that is not running.

  // Writes to a file and closes it, perhaps with an fsync between.
  Failure save(Machine& machine, bool syncs);
  Failure sync_file(Machine& machine, InodeId file, HandleId handle);
  // As sync(1).
  void sync_disk(Machine& machine);
  void cut_power(Machine& machine);
  void lose_state(Machine& machine);
  void damage_file(Machine& machine, const std::string& path, std::uint64_t place);
  // The first takes a copy of a running writer's, and the second puts that in the place of any.
  void back_up_state(Machine& machine);
  void restore_state(Machine& machine);

  // One random file operation; or a write to one of the files, which is rarely refused.
  Failure edit(Machine& machine);
  Failure write(Machine& machine);
  // Small writes from back to front, which leave a file in many pieces.
  Failure scatter(Machine& machine);
  // `operation` changes both the files and the model, and says what it did.
  Failure change_files(Machine& machine, const std::function<std::string()>& operation);
  // Tells the oracle that a writer may commit its files as they are. Null for a reader.
  SharedState offer(Machine& machine);
  Failure fsync(Machine& machine);
  // A machine that awaits a quorum may be the writer afterwards.
  void run_periodic_tasks(Machine& machine);
  // Lets the longest pause of any periodic task pass, and runs them.
  void rest(Machine& machine);
  // For whatever else a running daemon does. It may commit, but must not change the files.
  Failure work(Machine& machine, std::string_view name, const std::function<void(Daemon&)>& job);

  // The same for a job that has committed all earlier changes when it returns.
  Failure work_and_commit(Machine& machine, std::string_view name,
                          const std::function<void(Daemon&)>& job);

  // Runs `job` on a reader on a machine that has never seen the volume, with no fault but lasting
  // damage. Throws if there can be none.
  void visit(const std::string& snapshot, const std::function<void(Daemon&)>& job);
  // Runs `job` with no fault but lasting damage, once the daemon has seen its backends return.
  void calmly(Machine& machine, const std::function<void()>& job);
  // Makes `config` say what `layout` now says.
  void apply_layout();
  // Gives the policies any other schemes that fit the layout.
  void redraw_policies();
  Environment environment_of(Machine& machine);
  Config config_of(const Machine& machine) const;
  std::vector<Provider*> providers();

  Journal journal;
  Chance chance;
  HeldClock clock;
  Network network;
  ScratchDirectory directory;
  Layout layout;
  Config config;
  bool is_pinned = false;  // the config names the volume
  // At least one of them opens the volume; the newest comes first. An empty one stands for none.
  std::vector<std::string> passphrases;
  // The passphrases of further slots that are certain to hold, by name. The last machine uses one.
  std::map<std::string, std::string> guests;
  std::optional<Oracle> oracle;
  SnapshotOracle snapshots{journal};
  PointOracle points{journal};
  std::optional<HistoryConfig> history;            // as the configs give it
  std::optional<std::vector<SharedState>> backup;  // what its writer had offered
  std::array<Machine, 3> machines;

 private:
  Failure attempt(Machine& machine, Machine::Doing doing, std::string_view name,
                  const std::function<void()>& job);
  void give_disk(Machine& machine);
  void settle_disk(Machine& machine);
  void end_process(Machine& machine, bool is_crash);
  Failure take_up(Machine& machine);
  Failure take_up_writing(Machine& machine);
  Failure take_up_offline(Machine& machine);
  void come_online(Machine& machine);
  void adopt_state(Machine& machine);
  static void take_model_from_state(Machine& machine, Vfs& vfs);
  void check_merge(Machine& machine, Volume& volume, Vfs& vfs);
  void follow_merge(Machine& machine, Vfs& vfs);
  void check_shown(Daemon& reader);
  void look_at_head();
  void notice_call(Machine& machine, Verb verb, std::string_view name);
  void notice_removed_copies(Machine& machine);
  void notice_turn(Machine& machine);
  Failure open(Machine& machine, std::string_view name, const OpenOptions& options);
  void with_passphrase(Machine& machine, const std::function<void(const Environment&)>& job);
  void notice_commit(Machine& machine);
  void notice_snapshots(Daemon& daemon);
  bool is_stored_whole(const StripeRecord& record);
  void make_first_files();

  VolumeId volume_;
  std::unique_ptr<Random> random_;
  RandomOperations operations_;
  Epoch last_epoch_ = Epoch::kNone;  // of the last writer to take over
  bool has_writer_crashed_ = false;  // since then
  Epoch last_claim_ = Epoch::kNone;
  std::set<CommitId> joins_{CommitId()};  // that the oracle has seen
  bool has_forgotten_ = false;            // any machine
};

}  // namespace strewfs::simulation

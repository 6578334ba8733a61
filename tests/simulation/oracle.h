#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tests/simulation/journal.h"
#include "tests/unit/fs/model.h"

namespace strewfs::simulation {

// The files, at a moment when a commit could have been cut.
struct State {
  Model model;
  Image image = model.image();
  // If it came about by early deletions: the state that they were taken out of.
  std::shared_ptr<const State> origin;
};
using SharedState = std::shared_ptr<const State>;

// Knows which states the volume may be in, from what its writers did and were told. Writers are
// known by their machine's number.
class Oracle {
 public:
  Oracle(Journal& journal, SharedState first);

  // The writer may commit `state` from now on.
  void offer(int machine, const SharedState& state);
  // The writer was told that `state`, which it has offered, is committed.
  void acknowledge(int machine, const SharedState& state);
  // The writer was told that `state`, which it has offered, would outlive it; and that all such
  // would outlast a power cut too.
  void keep(int machine, const SharedState& state);
  void sync(int machine) { writers_[machine].synced = writers_[machine].kept; }
  // The writer's process has ended, with or without leaving a journal.
  void end_process(int machine, bool leaves_journal);
  void cut_power(int machine);
  // The journal may or may not be of use any more.
  void doubt_journal(int machine);
  // Damage after its last sync looks like a power cut, and costs as much.
  void damage_journal(int machine);
  void lose_journal(int machine);
  // The machine gets a copy of a state directory whose writer had made those offers.
  const std::vector<SharedState>& offers_of(int machine) { return writers_[machine].offered; }
  void restore_journal(int machine, const std::vector<SharedState>& offers);

  // A machine begins or ends an attempt to become the writer, which may push the others out.
  void begin_mount(int machine);
  void contest(int machine);
  // It has become the writer, and shows `found`. Returns the state that this is; null if none.
  SharedState recover(int machine, const Image& found);
  // The same for a machine that has mounted from its own disk, and so has pushed nobody out.
  SharedState recover_offline(int machine, const Image& found);
  // A reader that is up to date shows `found`.
  void check_reader(const Image& found);

  // Every state that was ever offered, oldest first.
  const std::vector<SharedState>& history() const { return history_; }
  // The one of those that shows `found`, but for early deletions; null if there is none.
  SharedState find_in_history(const Image& found) const;
  const State& last_offer(int machine) { return *writers_[machine].offered.back(); }
  // Whether another machine has tried to write since this one began, and whether one managed to.
  bool is_contested(int machine) { return writers_[machine].contested; }
  bool is_overtaken(int machine) { return !writers_[machine].overtaken_at.empty(); }

 private:
  using States = std::vector<SharedState>;
  struct Writer {
    States offered;  // from its last acknowledged state on
    // It may come back with none before these. Null if it was promised no more than the first.
    SharedState kept;
    SharedState synced;
    bool contested = false;
    States overtaken_at;       // what its successor found, and what that may have been laid over
    bool has_journal = false;  // that its last process left
    bool is_journal_doubtful = false;  // it may not fit any more

    States promised() const;
  };

  States expected_on(const Writer& writer) const;
  SharedState after_early_deletions(const SharedState& state, const Image& found) const;
  SharedState match(const States& states, const Image& found, std::string_view who);

  Journal& journal_;
  States possible_;  // oldest first, from the last acknowledged one on
  States history_;
  std::map<int, Writer> writers_;
};

}  // namespace strewfs::simulation

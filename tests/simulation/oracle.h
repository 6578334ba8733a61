#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tests/simulation/ancestry.h"
#include "tests/simulation/journal.h"

namespace strewfs::simulation {

// Knows which states the volume may be in, from what its writers did and were told. Writers are
// known by their machine's number.
//
// A writer may commit only what descends from the last acknowledged state. After another's changes
// that takes a merge, which is checked as it happens, and whose result descends from both sides.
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
  void sync(int machine);
  // The same by sync(1), of which the journal knows nothing.
  void sync_disk(int machine) { writers_[machine].synced = writers_[machine].kept; }
  // The writer's process has ended, with or without leaving a journal.
  void end_process(int machine, bool leaves_journal);
  void cut_power(int machine);
  // The journal may or may not be of use any more.
  void doubt_journal(int machine);
  // It is of use for as long as it fits the head, but the catalog to merge it from may be gone.
  void doubt_base(int machine) { writers_[machine].may_lack_base = true; }
  // Damage after the last sync that it has noted looks like a power cut, and costs as much.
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
  // Such a one has become the writer, with `state`, which it has offered.
  void go_online(int machine, const SharedState& state);
  // A mount that takes changes has committed under a new lease.
  void take_over(int machine, bool is_contested);

  struct Merging {
    int machine = 0;
    bool is_live = false;                // so ours is its last offer, and not what its journal has
    bool holds_base = false;             // so that no other machine's gc takes what it needs
    std::function<void()> look_at_head;  // calls `check_reader`
  };
  // It has taken in other machines' commits, and now shows `found`. Returns the state that this is;
  // null if it is no merge of its own with one that the volume may have had.
  SharedState merge(const Merging& merging, const SharedState& found);

  // A writer has joined a commit that was passed over, and the volume shows `found`. That is
  // possible from now on if it is a merge of some offered state with a possible one.
  void join(const SharedState& found, bool holds_base);

  // A reader that is up to date shows `found`.
  void check_reader(const Image& found);

  // Every state that was ever offered, oldest first.
  const std::vector<SharedState>& history() const { return history_; }
  // The one of those that shows `found`, or leads to it as `match` allows; null if there is none.
  SharedState find_in_history(const Image& found);
  const State& last_offer(int machine) { return *writers_[machine].offered.back(); }
  // Whether another machine has tried to write since this one began, and whether one managed to.
  bool is_contested(int machine) { return writers_[machine].contested; }
  bool is_overtaken(int machine) { return writers_[machine].overtaken; }

 private:
  struct Writer {
    States offered;  // from its last acknowledged state on
    // It may come back with none before these. Null if it was promised no more than the first.
    SharedState kept;
    SharedState synced;
    SharedState noted;  // as synced, by the journal itself
    bool contested = false;
    bool overtaken = false;
    bool is_behind = false;            // it has not taken in what has overtaken it
    bool has_journal = false;          // that its last process left
    bool is_journal_doubtful = false;  // it may be set aside
    bool may_lack_base = false;

    States promised() const;
  };

  struct Merge {
    SharedState ours;
    SharedState theirs;
  };

  bool builds_on_any(const SharedState& state, const States& bases) const;
  void allow(const SharedState& state);
  void go_on_from_journal(const Writer& writer, const SharedState& state);
  enum class Forks : bool { kUnpublished, kAny };
  bool join_two(const SharedState& found, Forks forks);
  States expected_on(const Writer& writer) const;
  SharedState explain_merge(const Merging& merging, const States& theirs, const SharedState& found,
                            std::string& fault);
  SharedState after_early_deletions(const SharedState& state, const Image& found);
  SharedState amid_merge(const SharedState& merged, const Image& found);
  SharedState find_among(const States& states, const Image& found, bool is_first_whole);
  SharedState match(const States& states, const Image& found, std::string_view who);

  Journal& journal_;
  Ancestry ancestry_;
  States possible_;       // the last acknowledged one, and then the others, oldest first
  States once_possible_;  // oldest first
  States history_;
  std::map<SharedState, Merge> merges_;  // by their results
  bool has_copies_ = false;              // of a state directory
  bool has_joins_ = false;
  std::map<int, Writer> writers_;
};

}  // namespace strewfs::simulation

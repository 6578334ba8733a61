#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "tests/simulation/journal.h"
#include "tests/simulation/many/shown.h"

namespace strewfs::simulation::many {

// The oracle. It knows no merge: only which version each program made out of which, and what it was
// told of their safety. That is enough for invariant 14, whatever the order of the commits was.
class Versions {
 public:
  // A program has put one version in the place of another. Either may be none.
  struct Act {
    Serial made{};
    Serial ended{};
  };

  explicit Versions(Journal& journal) : journal_(journal) {}

  // What programs are about to do.

  Serial add(Serial before, std::string bytes);
  void note_removal(Serial serial) { at(serial).may_be_gone = true; }
  // Its file is moved, linked or given attributes, so it may outlast another machine's deletion,
  // with whatever that machine has written to it.
  void note_touch(Serial serial) { at(serial).is_touched = true; }
  // A merge has given it a conflict name.
  void note_copy(Serial serial) { at(serial).was_copy = true; }
  // Any of those so far may come back, through a restore or a copy of a state directory.
  void note_revival_of_all();
  // A database is about to have this log beside it. Either may be none.
  void note_companions(Serial database, Serial log);
  // It has zeros in the place of parts that are gone, and so has whatever is made of it.
  void note_holes(Serial serial) { at(serial).has_holes = true; }

  // No crash may undo these any more.
  void promise(const std::vector<Act>& acts);

  const std::string& bytes_of(Serial serial) { return at(serial).bytes; }
  // A merge may keep either of two versions that have the same bytes.
  bool are_alike(Serial one, Serial other) { return at(one).first_alike == at(other).first_alike; }
  bool has_holes(Serial serial) { return at(serial).has_holes; }

  // The checks. `where` names the machine or the snapshot.

  // Every file is some version, and every database has its own log.
  void check_shown(const Shown& shown, std::string_view where, std::string_view log_suffix);
  void check_bytes(Serial serial, std::string_view bytes, std::string_view where);
  // Once all is merged: nothing that was promised is lost, nor is it back after its end.
  // The join of a fork may have moved a version to a conflict name while its machine ended it, and
  // what one side moves and the other deletes stays.
  // Where joins may cross, one may also have left it its name, or made another copy of it.
  enum class Joins : std::uint8_t { kNone, kOfTwoMachines, kMayCross };
  void check_outcome(const Shown& shown, Joins joins);

 private:
  struct Version {
    std::string bytes;
    Serial first_alike{};  // with the same bytes
    Serial predecessor{};
    std::vector<Serial> successors;
    bool is_promised = false;
    bool is_ended = false;  // by an act that was promised
    bool may_be_gone = false;
    bool may_stay = false;
    bool is_touched = false;
    bool was_copy = false;
    bool has_holes = false;
    bool is_of_database = false;
  };

  Version& at(Serial serial);
  void spread_touches();
  std::set<Serial> find_accounted_for(const Shown& shown);

  Journal& journal_;
  std::deque<Version> versions_{1};  // the first stands for none
  std::set<std::pair<Serial, Serial>> companions_;
};

}  // namespace strewfs::simulation::many

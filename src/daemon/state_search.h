#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "daemon/state_directory.h"

// Finds the state directory of a config that names none.
//
// The default directories lie side by side, and are told apart by what they hold, not by their
// names: the volume's id, and a list of the configs that use them, each with its backends' places.
// A new one is named after the id. One of release 1 is named after a config's path and has no list;
// it is taken over where it is, since a daemon may be running in it.
//
// A volume has one directory, wherever its configs are. The exception is a copy of the backends,
// which has the same id but a history of its own. So a config gets a further directory if it shares
// no place with the configs of the first, and one of those still exists.
//
// All of this leaves a config with a `state_dir` of its own as it is.
namespace strewfs {

// Points `config.state_dir`, and a disk cache below it, at the directory of the volume that the
// config pins, or else of the one last seen at its places or through its path. That needs no
// backend. False if there is no such directory.
bool locate_state(Config& config);

// The same for a config that has shown to be of `volume`. It makes the directory if there is none,
// and lists the config there.
void settle_state(Config& config, const VolumeId& volume);

// The other directories of the volume of a located config.
struct OtherState {
  std::string path;
  bool is_of_a_copy = false;  // or of the same backends at other addresses
};
std::vector<OtherState> other_states_of(const Config& config);

// Takes the journals out of those that are not in use and not a copy's, and deletes their caches.
// The caller has locked the config's own.
void take_over_other_states(const Config& config, Random& random);

// A temporary state directory for a look at the past. The volume's own knows newer commits, and may
// hold unsent changes, so nothing but the pin is taken from it, and nothing is written there.
class PastState {
 public:
  // Points `config` at the new directory, pins its volume, and turns its disk cache off.
  explicit PastState(Config& config);
  PastState(const PastState&) = delete;
  PastState& operator=(const PastState&) = delete;
  ~PastState();

 private:
  std::string path_;
};

}  // namespace strewfs

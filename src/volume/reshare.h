#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "log/log_writer.h"
#include "volume/volume.h"

namespace strewfs {

// What a new generation changes. By default nothing, which mends markers.
struct Reshare {
  std::optional<int> secrecy;
  std::optional<WrappedKey> wrapped;
  // Who gets a share, if not the membership's staying members.
  std::vector<MemberRecord> members;
  // Offline backends that the caller knows to be these members, though no marker there says so.
  std::vector<std::pair<Member*, MemberId>> vouched;
  // Refuses unless every member takes its marker, so that no old one is left.
  bool needs_everyone = false;
  // Stores the new markers beside the old, which go on serving a member that gets no new one.
  bool keeps_old = false;
};

// Splits the key anew, with no need of the passphrase. Old markers go only once every member has
// its new one; returns the names of the members that do not. One call at a time. Throws if another
// writer has claimed the volume, before or meanwhile. However often it fails or is killed, it never
// buries a marker under more than are read.
std::vector<std::string> reshare_key(Volume& volume, const LogWriter& log, const Reshare& change);

// For a machine that has been away: reads the markers, and takes over a generation that has
// replaced the volume's own. Throws kUnavailable unless a quorum answers, and gives the key.
void confirm_key(Volume& volume);

// Whether `generation` gave different shares to members of the volume that are at one provider.
bool gives_a_provider_several(const Generation& generation, const Replicas& replicas);

// Throws kUsage if one backend alone could read such a key.
void check_key_protection(int secrecy, bool has_passphrase);

}  // namespace strewfs

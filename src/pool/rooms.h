#pragma once

#include <cstdint>
#include <vector>

#include "pool/member.h"
#include "pool/space_account.h"

// How much each backend has room for in shares. That is its free space, less a headroom for commits
// and gc, and less its neighbours' part if several draw on one disk or account.
namespace strewfs {

// Stands for a limit that nobody states.
constexpr std::int64_t kUnlimitedBytes = kGiB * kMiB;

struct Room {
  std::int64_t bytes = kUnlimitedBytes;       // negative once the headroom is in use
  std::int64_t size_bytes = kUnlimitedBytes;  // of the whole backend
};

std::uint64_t headroom_of(const Space& space);

// The rooms of the first `count` backends. The others only use up what they share with those.
std::vector<Room> rooms_of(const std::vector<SpaceFigures>& backends, std::size_t count);

// For whoever is about to refuse something on the strength of the figures. Asks the online members
// whose figures may be out of date, and waits briefly; an answer that comes later still counts.
void refresh_space(const Members& members, Clock& clock);

}  // namespace strewfs

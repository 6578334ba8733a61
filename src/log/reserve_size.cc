#include "log/reserve_size.h"

#include <algorithm>
#include <map>

#include "log/replicas.h"
#include "pool/backend_health.h"

namespace strewfs {
namespace {

// The records that say that a file, its name and one extent are gone, with some to spare.
constexpr std::uint64_t kDeletionBytes = 64;
constexpr std::size_t kMostReservePieces = 512;

// A backend of known size keeps at most an eighth of it as its space reserve.
std::size_t pieces_within(const std::optional<Space>& space, std::size_t pieces) {
  if (!space) return pieces;
  return std::clamp<std::size_t>(space->total_bytes / 8 / kReservePieceBytes, 1, pieces);
}

void start_adding(RequestGroup& requests, Member& member, std::size_t count, Random& random) {
  requests.start(member, [count, seed = random.draw_key()](Backend& backend, Call& call) {
    const auto seeds = make_stream_random(seed);
    for (std::size_t i = 0; i < count; ++i) put_reserve_piece(backend, seeds->draw_key(), call);
  });
}

}  // namespace

std::size_t reserve_pieces_for(std::uint64_t inode_count) {
  return std::min<std::size_t>(1 + (inode_count * kDeletionBytes / kReservePieceBytes),
                               kMostReservePieces);
}

void restore_reserve(Replicas& replicas, std::size_t pieces) {
  const Listing listing = replicas.list(kReserveFolder);
  RequestGroup requests(replicas.runtime().clock);
  std::map<ObjectName, std::vector<Member*>> surplus;
  for (Member* member : listing.answered) {
    const std::optional<Space> space = member->report().space;
    const std::size_t wanted = pieces_within(space, pieces);
    WriteBlock& writes = member->health().writes();
    writes.set_reserve_pieces(wanted);

    std::size_t held = 0;
    for (const auto& [name, holders] : listing.holders) {
      if (!is_reserve_piece(name) || std::ranges::count(holders, member) == 0) continue;
      if (++held > 2 * wanted) surplus[name].push_back(member);
    }
    if (held >= wanted || writes.cause() != WriteBlock::Cause::kNone ||
        member->health().is_leaving() ||
        (space && space->free_bytes < (wanted - held + 3) * kReservePieceBytes)) {
      continue;
    }
    start_adding(requests, *member, wanted - held, replicas.runtime().random);
  }
  if (!surplus.empty()) replicas.remove(surplus);
  while (requests.next()) {
  }
}

}  // namespace strewfs

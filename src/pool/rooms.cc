#include "pool/rooms.h"

#include <algorithm>

#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "pool/request_group.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kCommitHeadroomBytes = 4 * kMiB;
constexpr Duration kLongestWaitForSpace = 2s;

std::int64_t capped(std::uint64_t size_bytes) {
  return std::min<std::uint64_t>(size_bytes, kUnlimitedBytes);
}

Room room_within(const Space& space, std::uint64_t taken_bytes) {
  if (capped(space.free_bytes) == kUnlimitedBytes) return {};
  return {capped(space.free_bytes) - capped(taken_bytes + headroom_of(space)),
          capped(space.total_bytes)};
}

// Two accounts of one size at one host are taken for one too, which only makes `df` cautious.
bool share_space(const SpaceFigures& one, const SpaceFigures& other) {
  return &one == &other || (one.storage != 0 && one.storage == other.storage && one.said &&
                            other.said && one.said->total_bytes == other.said->total_bytes);
}

// Of the disk or account that `backend` draws on.
Room common_room(const std::vector<SpaceFigures>& backends, const SpaceFigures& backend) {
  Space space = *backend.said;
  std::uint64_t taken_bytes = 0;
  for (const SpaceFigures& other : backends) {
    if (!share_space(backend, other)) continue;
    space.free_bytes = std::min(space.free_bytes, other.said->free_bytes);
    taken_bytes += other.put_since_bytes + other.claimed_bytes;
  }
  return room_within(space, taken_bytes);
}

// An equal part, with what those leave whose own limits are lower.
std::int64_t fair_part(std::int64_t common_bytes, std::vector<std::int64_t> limits) {
  std::ranges::sort(limits);
  for (std::int64_t left = std::ssize(limits); const std::int64_t limit : limits) {
    if (left == 1 || limit >= common_bytes / left) return common_bytes / left;
    common_bytes -= std::max<std::int64_t>(limit, 0);
    --left;
  }
  return common_bytes;
}

// A program that keeps trying to write must not bring about a request each time.
Duration lifetime_of_figures(const Member& member) {
  const SpaceFigures figures = member.health().space().figures();
  if (figures.said && figures.put_since_bytes > 0) return {};
  return member.calls().is_remote() ? 5s : 1s;
}

}  // namespace

std::uint64_t headroom_of(const Space& space) {
  return std::min(kCommitHeadroomBytes, space.total_bytes / 8);
}

std::vector<Room> rooms_of(const std::vector<SpaceFigures>& backends, std::size_t count) {
  std::vector<Room> allowed(count);
  for (std::size_t i = 0; i < count; ++i) {
    const SpaceFigures& backend = backends[i];
    if (backend.allowed) allowed[i] = room_within(*backend.allowed, backend.claimed_bytes);
  }
  std::vector<Room> rooms = allowed;
  for (std::size_t i = 0; i < count; ++i) {
    const Room common = backends[i].said ? common_room(backends, backends[i]) : Room();
    if (common.bytes == kUnlimitedBytes) continue;
    std::vector<std::int64_t> limits;
    for (std::size_t other = 0; other < count; ++other) {
      if (share_space(backends[i], backends[other])) limits.push_back(allowed[other].bytes);
    }
    rooms[i] = {std::min(allowed[i].bytes, fair_part(common.bytes, std::move(limits))),
                std::min(allowed[i].size_bytes, common.size_bytes)};
  }
  return rooms;
}

void refresh_space(const Members& members, Clock& clock) {
  const Instant now = clock.now();
  RequestGroup requests(clock);
  for (const auto& member : members) {
    const Instant last_asked = member->health().space().last_asked();
    if (!member->online() || last_asked > now - lifetime_of_figures(*member)) continue;
    requests.start(*member, [](Backend& backend, Call& call) { backend.space(call); });
  }
  while (requests.next(now + kLongestWaitForSpace)) {
  }
}

}  // namespace strewfs

#include "volume/ballast.h"

#include <algorithm>

#include "volume/names.h"
#include "volume/replicas.h"
#include "volume/survey.h"

namespace strewfs {
namespace {

constexpr std::size_t kBallastBytes = 512 * kKiB;

bool drop_ballast(Backend& backend, Call& call) {
  bool dropped = false;
  for (const ObjectInfo& object : backend.list(std::string(kBallastFolder), call)) {
    if (numbers_in(object.name, 1).empty()) continue;
    backend.remove(object.name, call);
    dropped = true;
  }
  return dropped;
}

}  // namespace

void put_even_if_full(Backend& backend, const ObjectName& name, ByteView bytes, Call& call) {
  try {
    backend.put(name, bytes, call);
  } catch (const Error& error) {
    if (error.fault() != Fault::kFull || !drop_ballast(backend, call)) throw;
    backend.put(name, bytes, call);
  }
}

void restore_ballast(Replicas& replicas) {
  const Listing listing = replicas.list(kBallastFolder);
  std::vector<Member*> lacking = listing.answered;
  for (const auto& [name, holders] : listing.holders) {
    if (numbers_in(name, 1).empty()) continue;
    for (Member* holder : holders) std::erase(lacking, holder);
  }
  std::erase_if(lacking, [](const Member* member) {
    const MemberReport report = member->report();
    return report.full || (report.space && report.space->free_bytes < 4 * kBallastBytes);
  });
  if (lacking.empty()) return;

  Random& random = replicas.runtime().random;
  const auto bytes = std::make_shared<Bytes>(kBallastBytes);
  make_stream_random(random.draw_key())->fill(*bytes);  // a provider may compress zeros away
  const ObjectName name = numbered_name(kBallastFolder, {random.draw<std::uint64_t>()});
  survey<Done>(replicas.runtime().clock, lacking, [name, bytes](Backend& backend, Call& call) {
    backend.put(name, *bytes, call);
    return Done();
  });
}

}  // namespace strewfs

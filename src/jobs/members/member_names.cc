#include "jobs/members/member_names.h"

#include <algorithm>
#include <functional>
#include <set>

#include "backends/open.h"

namespace strewfs {
namespace {

// Pairs seats with backends, each at most once.
class Naming {
 public:
  using Test = std::function<bool(const Roster::Seat&, const BackendConfig&)>;

  explicit Naming(const Config& config) {
    for (const BackendConfig& backend : config.backends) backends_.push_back(&backend);
  }

  void add(Roster::Seat& seat) { seats_.push_back(&seat); }

  // Returns the pairs that it has made.
  std::vector<std::pair<Roster::Seat*, const BackendConfig*>> pair_up(const Test& belong_together) {
    std::vector<std::pair<Roster::Seat*, const BackendConfig*>> pairs;
    for (Roster::Seat* seat : std::vector(seats_)) {
      const auto backend = std::ranges::find_if(
          backends_, [&](const BackendConfig* other) { return belong_together(*seat, *other); });
      if (backend == backends_.end()) continue;
      pairs.emplace_back(seat, *backend);
      seat->name = (*backend)->name;
      taken_.insert(seat->name);
      backends_.erase(backend);
      std::erase(seats_, seat);
    }
    return pairs;
  }

  // A seat whose name has gone to another takes the one name that is left, or a made-up one.
  void finish() {
    if (seats_.size() == 1 && backends_.size() == 1 && taken_.contains(seats_.front()->name)) {
      seats_.front()->name = backends_.front()->name;
      return;
    }
    for (const BackendConfig* backend : backends_) taken_.insert(backend->name);
    for (Roster::Seat* seat : seats_) {
      while (!taken_.insert(seat->name).second) seat->name += "-old";
    }
  }

 private:
  std::vector<Roster::Seat*> seats_;  // these two: not paired yet
  std::vector<const BackendConfig*> backends_;
  std::set<std::string> taken_;
};

bool same_name(const Roster::Seat& seat, const BackendConfig& backend) {
  return seat.name == backend.name;
}

bool same_place(const Roster::Seat& seat, const BackendConfig& backend) {
  return seat.is_at(hash_place(backend));
}

// A config that lists a member under another name, and a new place under its own, is ready for
// `backend replace`. That command finds the member by the name that it had.
void keep_names_for_successors(Roster& named, const Roster& before, const Config& config) {
  for (std::size_t i = 0; i < named.seats.size(); ++i) {
    const std::string& name = before.seats[i].name;
    const auto is_vacant = [&](const Roster::Former& former) {
      return former.is_open() && former.seat.name == name;
    };
    if (std::ranges::count(config.backends, name, &BackendConfig::name) > 0 &&
        std::ranges::count(named.seats, name, &Roster::Seat::name) == 0 &&
        std::ranges::none_of(named.former, is_vacant)) {
      named.seats[i].name = name;
    }
  }
}

}  // namespace

std::uint64_t hash_place(const BackendConfig& backend) {
  const Digest digest = sha256(as_bytes(describe(backend.options)));
  std::uint64_t hash = 0;
  for (const std::uint8_t byte : ByteView(digest).first(sizeof hash)) hash = hash << 8 | byte;
  return hash;
}

Roster name_seats(Roster roster, const Config& config, const Members& members) {
  const Roster before = roster;
  Naming naming(config);
  for (Roster::Seat& seat : roster.seats) {
    if (roster.find_former(seat.id) == nullptr) naming.add(seat);
  }
  const auto shows_marker = [&](const Roster::Seat& seat, const BackendConfig& backend) {
    const Member* member = find_member(members, seat.id);
    return member != nullptr && member->name() == backend.name;
  };
  for (const auto& [seat, backend] : naming.pair_up(shows_marker)) {
    seat->move_to(hash_place(*backend));
  }
  naming.pair_up([](const Roster::Seat& seat, const BackendConfig& backend) {
    return same_name(seat, backend) && same_place(seat, backend);
  });
  naming.pair_up(same_place);
  // A vacancy goes by name alone: its old place may be listed under another, to be read from.
  for (Roster::Former& former : roster.former) {
    if (former.is_open()) naming.add(former.seat);
  }
  naming.pair_up(same_name);
  naming.finish();
  if (members.size() > 0) keep_names_for_successors(roster, before, config);
  return roster;
}

}  // namespace strewfs

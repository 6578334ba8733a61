#include "volume/commit.h"

#include <algorithm>
#include <ranges>

#include "volume/names.h"

namespace strewfs {

ObjectName CommitId::name() const {
  return numbered_name(kLogFolder, {static_cast<std::uint64_t>(epoch), sequence});
}

std::optional<CommitId> CommitId::from_name(const ObjectName& name) {
  const std::vector<std::uint64_t> numbers = numbers_in(name, 2);
  if (numbers.empty()) return std::nullopt;
  return CommitId{Epoch{numbers[0]}, numbers[1]};
}

ObjectName Run::part_name(std::uint32_t part) const {
  if (is_commit) return CommitId{epoch, number}.name();
  return numbered_name(kRunFolder, {static_cast<std::uint64_t>(epoch), number, part});
}

void Roster::Seat::move_to(std::uint64_t place) {
  std::erase(places, place);
  places.push_back(place);
  if (places.size() > kMaxPlaces) places.erase(places.begin());
}

bool Roster::contains(MemberId id) const {
  return std::ranges::count(seats, id, &Seat::id) > 0;
}

const Roster::Former* Roster::find_former(MemberId id) const {
  const auto gone = std::ranges::find(former, id, [](const Former& one) { return one.seat.id; });
  return gone != former.end() ? &*gone : nullptr;
}

bool Roster::counts_on(MemberId id) const {
  const Former* gone = find_former(id);
  return contains(id) || (gone != nullptr && !gone->is_cleared);
}

std::vector<Roster::Seat> Roster::staying() const {
  std::vector<Seat> kept = seats;
  std::erase_if(kept, [&](const Seat& seat) { return find_former(seat.id) != nullptr; });
  return kept;
}

MemberId Roster::heir_of(MemberId id) const {
  for (const Former& gone : former) {  // an heir leaves later than the one it follows
    if (gone.seat.id == id) id = gone.has_heir ? gone.successor : MemberId::kNone;
  }
  return contains(id) ? id : MemberId::kNone;
}

MemberId Roster::successor_of(MemberId id) const {
  for (const Former& gone : former) {
    if (gone.seat.id == id && gone.successor != MemberId::kNone) id = gone.successor;
  }
  return id;
}

std::uint32_t quorum_for(std::size_t member_count, int largest_parity) {
  return std::max(member_count / 2 + 1, std::min<std::size_t>(largest_parity + 1, member_count));
}

std::optional<bool> Commit::descends_from(CommitId other) const {
  if (other > id) return false;
  std::uint64_t end = id.sequence + 1;
  for (const auto& start : std::views::reverse(lineage)) {
    if (start.epoch <= other.epoch) return start.epoch == other.epoch && other.sequence < end;
    end = start.sequence;
  }
  return std::nullopt;
}

bool Commit::accounts_for(CommitId other) const {
  return descends_from(other).value_or(true) || std::ranges::any_of(absorbed, [&](CommitId last) {
           return last.epoch == other.epoch && last.sequence >= other.sequence;
         });
}

std::vector<ObjectName> Commit::objects() const {
  std::vector<ObjectName> names;
  for (const std::vector<Run>* list : {&kept, &fallback, &runs}) {
    for (const Run& run : *list) {
      for (std::uint32_t part = 0; part < run.part_count; ++part) {
        names.push_back(run.part_name(part));
      }
    }
  }
  if (names.empty() || names.back() != id.name()) names.push_back(id.name());
  return names;
}

}  // namespace strewfs

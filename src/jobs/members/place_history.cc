#include "jobs/members/place_history.h"

#include <algorithm>
#include <ranges>

#include "backends/open.h"
#include "base/mount_table.h"
#include "config/paths.h"
#include "config/providers.h"
#include "jobs/members/member_names.h"

namespace strewfs {
namespace {

constexpr std::string_view kPlacesSetting = "places";

std::string wider_holder(const std::string& holder) {
  const std::size_t slash = holder.rfind('/');
  return slash == std::string::npos ? "" : holder.substr(0, slash);
}

}  // namespace

PlaceHistory::PlaceHistory(const CatalogView& catalog) {
  if (const auto recorded = catalog.setting(kPlacesSetting)) {
    places_ = from_wire<std::vector<KnownPlace>>(*recorded);
  }
}

void PlaceHistory::learn(const Config& config) {
  const std::vector<MountedFilesystem> mounts = read_mount_table();
  for (const BackendConfig& backend : config.backends) {
    KnownPlace place{hash_place(backend), describe(backend.options), holder_of(backend.options)};
    place.is_hidden = place.is_directory() && is_on_remote_mount(mounts, place.holder);
    if (const KnownPlace* last = find(place.hash); last != nullptr && *last == place) continue;
    std::erase(places_, place);
    places_.push_back(std::move(place));
  }
}

void PlaceHistory::learn(const PlaceHistory& other) {
  for (const KnownPlace& place : std::views::reverse(other.places_)) {
    if (std::ranges::count(places_, place) == 0) places_.insert(places_.begin(), place);
  }
}

void PlaceHistory::record(Catalog& catalog) const {
  const std::string value = to_wire(places_);
  if (catalog.setting(kPlacesSetting) != value) catalog.put_setting(kPlacesSetting, value);
}

const KnownPlace* PlaceHistory::find(std::uint64_t hash) const {
  const auto latest_first = std::views::reverse(places_);
  const auto place = std::ranges::find(latest_first, hash, &KnownPlace::hash);
  return place != latest_first.end() ? &*place : nullptr;
}

// Whether the address has always led to one holder, which it shows.
bool PlaceHistory::is_fixed(std::uint64_t hash) const {
  return std::ranges::count(places_, hash, &KnownPlace::hash) == 1 && !find(hash)->is_hidden;
}

std::string PlaceHistory::address_of(const MemberRecord& record) const {
  const KnownPlace* place = record.places.empty() ? nullptr : find(record.places.back());
  return place != nullptr ? place->address : "";
}

bool PlaceHistory::has_been_in(const MemberRecord& record, std::string_view holder) const {
  return std::ranges::any_of(places_, [&](const KnownPlace& place) {
    return std::ranges::count(record.places, place.hash) > 0 && lies_in(place.holder, holder);
  });
}

bool PlaceHistory::is_in(const MemberRecord& record, std::string_view holder) const {
  return !record.places.empty() && has_been_in({.places = {record.places.back()}}, holder);
}

PlaceHistory::Past PlaceHistory::past_of(const MemberRecord& record,
                                         const Membership& membership) const {
  const KnownPlace& place = *find(record.places.back());
  const bool is_directory = place.is_directory();
  std::vector<MemberRecord> everyone = membership.members;
  std::erase(everyone, record);
  std::vector<MemberRecord> in_use = everyone;
  for (const Membership::Former& former : membership.former) {
    everyone.push_back(former.record);
    if (!former.is_cleared) in_use.push_back(former.record);
    // The shares stay with whoever has them now.
    const bool stays =
        former.record.is_at(place.hash) || (!is_directory && is_in(former.record, place.holder));
    if (former.successor == record.id && stays && is_fixed(place.hash)) return Past::kClean;
  }
  std::vector<MemberRecord> others = everyone;
  std::erase_if(others,
                [&](const auto& other) { return membership.heir_of(other.id) == record.id; });

  const auto was_there = [&](const MemberRecord& other) {
    return std::ranges::count(other.places, place.hash) > 0;
  };
  if (std::ranges::any_of(others, was_there)) return Past::kServedAnother;
  for (std::string holder = place.holder; !holder.empty(); holder = wider_holder(holder)) {
    // A folder that holds several members side by side is no provider, or they would not be there.
    const auto is_here = [&](const MemberRecord& other) { return is_in(other, holder); };
    if (is_directory && std::ranges::count_if(in_use, is_here) > 1) break;
    const auto was_here = [&](const MemberRecord& other) { return has_been_in(other, holder); };
    if (std::ranges::any_of(others, was_here)) return Past::kServedAnother;
  }

  // No address shows that a sync folder and a server belong to one provider.
  const auto is_comparable = [&](std::uint64_t hash) {
    return is_fixed(hash) && find(hash)->is_directory() == is_directory;
  };
  const auto is_elsewhere = [&](const MemberRecord& other) {
    return other.places.size() < MemberRecord::kMaxPlaces &&
           std::ranges::all_of(other.places, is_comparable);
  };
  return is_fixed(place.hash) && std::ranges::all_of(others, is_elsewhere) ? Past::kClean
                                                                           : Past::kUnknown;
}

void record_places(Catalog& catalog, const Config& config) {
  PlaceHistory history(catalog);
  history.learn(config);
  history.record(catalog);
}

}  // namespace strewfs

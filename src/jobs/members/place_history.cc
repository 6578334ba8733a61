#include "jobs/members/place_history.h"

#include <algorithm>
#include <ranges>

#include "backends/open.h"
#include "base/mount_table.h"
#include "config/paths.h"
#include "config/url.h"
#include "jobs/members/member_names.h"

namespace strewfs {
namespace {

constexpr std::string_view kPlacesSetting = "places";

// In doubt, two hosts get one domain: that costs an upload, where the opposite could cost a secret.
std::string holder_of_url(const std::string& url) {
  std::string host = comparable_url(url);
  host.erase(host.find('/'));
  const std::size_t colon = host.find(':', host.starts_with('[') ? host.find(']') : 0);
  const std::string port = colon == std::string::npos ? "" : host.substr(colon);
  host.resize(host.size() - port.size());
  // On loopback, each port leads to another server or tunnel.
  if (host == "localhost" || host == "[::1]" || host.starts_with("127.")) return "localhost" + port;
  if (host.ends_with('.')) host.pop_back();
  const std::size_t dot = host.rfind('.');
  // A number or a short name may be another spelling of any such host.
  if (dot == std::string::npos || std::isdigit(host.back()) != 0 || host.ends_with(".local")) {
    return "nearby/" + host;
  }
  return host.substr(host.rfind('.', dot - 1) + 1) + "/" + host;
}

std::string holder_of(const DirectoryOptions& place) {
  return follow_links_promptly({place.path}).front();
}

std::string holder_of(const WebDavOptions& place) {
  return holder_of_url(place.url);
}

std::string holder_of(const S3Options& place) {
  return holder_of_url(place.endpoint.empty() ? "https://s3.amazonaws.com" : place.endpoint);
}

std::string holder_of(const AzureOptions& place) {
  return holder_of_url(place.endpoint.empty() ? "https://blob.core.windows.net" : place.endpoint);
}

// Two remotes of one type may be one account, so the type is their domain.
std::string holder_of(const RcloneOptions& place) {
  if (!place.server_url.empty()) return holder_of_url(place.server_url);
  return fmt::format("rclone-{}/{}", place.type, place.base_remote);
}

std::string wider_holder(const std::string& holder) {
  const std::size_t slash = holder.rfind('/');
  return slash == std::string::npos ? "" : holder.substr(0, slash);
}

bool is_on_remote_mount(const std::vector<MountedFilesystem>& table, const std::string& path) {
  const MountedFilesystem* mount = mount_holding(table, path);
  constexpr std::array<std::string_view, 7> kRemote = {"fuse", "nfs",      "cifs", "smb",
                                                       "9p",   "virtiofs", "ceph"};
  return mount != nullptr && mount->type != "fuseblk" &&
         std::ranges::any_of(kRemote, [&](auto type) { return mount->type.starts_with(type); });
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
    KnownPlace place{
        hash_place(backend), describe(backend.options),
        std::visit([](const auto& options) { return holder_of(options); }, backend.options.place)};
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

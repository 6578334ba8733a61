#include "jobs/members/retirements.h"

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "jobs/members/member_names.h"
#include "jobs/members/place_history.h"

namespace strewfs {
namespace {

std::string retirements_path(const Config& config) {
  return config.state_dir + "/retired";
}

std::string describe_fate(const Membership::Former& former, const Membership& membership,
                          const PlaceHistory& places) {
  const auto heir = std::ranges::find(membership.members, membership.successor_of(former.record.id),
                                      &MemberRecord::id);
  if (heir == membership.members.end()) return "has been removed from the volume";
  const std::string address = places.address_of(*heir);
  return fmt::format("has been replaced by {} at {}", heir->name,
                     address.empty() ? "a new place" : address);
}

}  // namespace

std::vector<Retirement> list_retirements(const Membership& membership, const CatalogView& catalog) {
  const PlaceHistory places(catalog);
  std::vector<Retirement> retirements;
  for (const Membership::Former& former : membership.former) {
    if (!former.is_cleared || former.record.places.empty()) continue;
    const std::uint64_t place = former.record.places.back();
    const auto is_there = [&](const MemberRecord& record) { return record.is_at(place); };
    std::erase_if(retirements, [&](const Retirement& earlier) { return earlier.place == place; });
    if (std::ranges::none_of(membership.members, is_there)) {
      retirements.push_back({place, describe_fate(former, membership, places)});
    }
  }
  return retirements;
}

std::string explain_retirement(const std::vector<Retirement>& retirements,
                               const BackendConfig& backend) {
  const auto found = std::ranges::find(retirements, hash_place(backend), &Retirement::place);
  if (found == retirements.end()) return "";
  return fmt::format("backend {} {}; bring the config up to date", backend.name, found->fate);
}

void keep_retirements(const Config& config, const std::vector<Retirement>& retirements) {
  try {
    replace_file(retirements_path(config), as_bytes(to_wire(retirements)));
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

std::vector<std::string> recall_retirements(const Config& config) {
  std::vector<Retirement> retirements;
  try {
    retirements = from_wire<decltype(retirements)>(read_file(retirements_path(config), kMiB));
  } catch (const Error& error) {
    log::debug("{}", error.what());  // there is none until a backend is replaced or removed
  }
  std::vector<std::string> lines;
  for (const BackendConfig& backend : config.backends) {
    const std::string line = explain_retirement(retirements, backend);
    if (!line.empty()) lines.push_back(printable(line));
  }
  return lines;
}

}  // namespace strewfs

#include "config/places.h"

#include "base/error.h"
#include "config/backend_reader.h"
#include "config/paths.h"

namespace strewfs {
namespace {

struct Place {
  std::string label;
  std::string path;
  std::string key;  // the top-level key that sets it
};

// The backends first, in their order.
std::vector<Place> places_of(const Config& config) {
  std::vector<Place> places;
  for (const BackendConfig& backend : config.backends) {
    places.push_back({"backend " + in_quotes(backend.name), place_of(backend.options), "backends"});
  }
  places.push_back({"the state directory", config.state_dir, "state_dir"});
  if (config.disk_cache) {
    places.push_back({"the disk cache", config.disk_cache->directory, "disk_cache"});
  }
  return places;
}

void follow_local_links(std::vector<Place>& places) {
  std::vector<std::string> paths;
  for (const Place& place : places) {
    if (place.path.starts_with('/')) paths.push_back(place.path);
  }
  paths = follow_links_promptly(std::move(paths));
  auto followed = paths.begin();
  for (Place& place : places) {
    if (place.path.starts_with('/')) place.path = *followed++;
  }
}

// How `place` stands to `other`, if they overlap.
std::optional<std::string> find_overlap(const Place& place, const Place& other) {
  const bool inside = lies_in(place.path, other.path);
  const bool around = lies_in(other.path, place.path);
  if (!inside && !around) return std::nullopt;
  std::string_view relation = inside ? "lies inside" : "contains";
  if (inside && around) relation = "is the same place as";
  return fmt::format("{} {}{}", relation, other.label,
                     other.path.starts_with('/') ? " (" + other.path + ")" : "");
}

}  // namespace

void check_places(const Config& config, const Setting& top) {
  std::vector<Place> places = places_of(config);
  if (config.key.passphrase.kind == PassphraseSource::Kind::kFile) {
    places.push_back({"the passphrase file", config.key.passphrase.argument, "key"});
  }
  follow_local_links(places);

  const std::vector<Setting> entries = top.find("backends")->entries("backend");
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (std::size_t backend = 0; backend < std::min(i, entries.size()); ++backend) {
      const std::optional<std::string> overlap = find_overlap(places[i], places[backend]);
      if (!overlap) continue;
      if (i < entries.size()) {
        entries[i].refuse("{}, so they are not independent; give each a place of its own",
                          *overlap);
      }
      top.find(places[i].key)
          .value_or(entries[backend])
          .labelled(places[i].label)
          .refuse("{}; set \"{}\" to keep it apart from the backends", *overlap, places[i].key);
    }
  }
}

void check_mount_point(const Config& config, const std::string& mount_point) {
  const std::string base = mount_point.starts_with('/') ? "/" : current_directory();
  std::vector<Place> places = places_of(config);
  places.push_back({"the mount point", absolute_path(mount_point, base)});
  follow_local_links(places);
  const Place mount = places.back();
  places.pop_back();

  for (const Place& place : places) {
    const std::optional<std::string> overlap = find_overlap(place, mount);
    if (overlap && (place.key == "backends" || lies_in(place.path, mount.path))) {
      fail(Fault::kUsage, "{}: {} {}; mount elsewhere, or change \"{}\"", config.path, place.label,
           *overlap, place.key);
    }
  }
}

}  // namespace strewfs

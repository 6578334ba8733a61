#include "config/places.h"

#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "config/backend_reader.h"
#include "config/paths.h"

namespace strewfs {
namespace {

struct Place {
  std::string label;
  std::string path;
  std::string key;  // the top-level key that sets it
};

// A file that no provider may see.
struct PrivateFile {
  Setting setting;  // that brings it in
  std::string label;
  std::string path;
};

constexpr std::string_view kCredentialKeys =
    "secret_key session_token password bearer_token key sas dedup_secret";

// Where `path` lies in its filesystem, which is the same through every bind mount.
std::string origin_of(const std::string& path, const std::vector<MountedFilesystem>& mounts) {
  const MountedFilesystem* mount = path.starts_with('/') ? mount_holding(mounts, path) : nullptr;
  if (mount == nullptr) return path;
  const std::string beneath = mount->root + '/' + path.substr(mount->point.size());
  return fmt::format("{}:{}", mount->device, absolute_path(beneath, "/"));
}

// Both are free of links.
bool lies_in_by_any_name(const std::string& inner, const std::string& outer,
                         const std::vector<MountedFilesystem>& mounts) {
  return lies_in(inner, outer) || lies_in(origin_of(inner, mounts), origin_of(outer, mounts));
}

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
std::optional<std::string> find_overlap(const Place& place, const Place& other,
                                        const std::vector<MountedFilesystem>& mounts) {
  const bool inside = lies_in_by_any_name(place.path, other.path, mounts);
  const bool around = lies_in_by_any_name(other.path, place.path, mounts);
  if (!inside && !around) return std::nullopt;
  std::string_view relation = inside ? "lies inside" : "contains";
  if (inside && around) relation = "is the same place as";
  return fmt::format("{} {}{}", relation, other.label,
                     other.path.starts_with('/') ? " (" + other.path + ")" : "");
}

// The files that hold credentials or keys, and the config if it holds a credential itself.
std::vector<PrivateFile> private_files_of(const Config& config, const Setting& top) {
  std::vector<PrivateFile> files;
  const auto add_file = [&](const Setting& section, const std::string& key, std::string label) {
    if (const auto file = section.find(key))
      files.push_back({*file, std::move(label), file->path()});
  };
  if (const auto key = top.find("key")) add_file(*key, "passphrase_file", "the passphrase file");
  if (const auto key = top.find("signature")) add_file(*key, "key_file", "the private key");
  const std::vector<Setting> backends = top.find("backends")->entries("backend");
  for (std::size_t i = 0; i < backends.size(); ++i) {
    const auto* remote = std::get_if<RcloneOptions>(&config.backends[i].options.place);
    if (remote == nullptr || remote->config_file.empty()) continue;
    files.push_back({backends[i], "rclone's config", remote->config_file});
  }
  for (const char* name : {"backends", "policies"}) {
    const std::optional<Setting> section = top.find(name);
    for (const Setting& entry : section ? section->entries(name) : std::vector<Setting>()) {
      for (const std::string_view key : split(kCredentialKeys, ' ')) {
        add_file(entry, fmt::format("{}_file", key), fmt::format("the {}_file", key));
        if (const auto value = entry.find(key); value && !value->has_variable()) {
          files.push_back({*value, fmt::format("the config, with its {},", key), config.path});
        }
      }
    }
  }
  return files;
}

// Reports and the log name files in plain text.
void check_output(const std::vector<Place>& backends,
                  const std::vector<MountedFilesystem>& mounts) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat status{};
    if (fstat(stream, &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const std::string path = follow_links(fmt::format("/proc/self/fd/{}", stream));
    for (const Place& backend : backends) {
      if (!lies_in_by_any_name(path, backend.path, mounts)) continue;
      fail(Fault::kUsage,
           "the output goes to {}, inside {}, whose provider could read the file names in it; "
           "send it elsewhere",
           path, backend.label);
    }
  }
}

// `visited` holds the configs of the other volumes that have been looked into.
std::optional<Place> find_place_in_mount(const Config& config, const std::string& mounted,
                                         const std::vector<MountedFilesystem>& mounts,
                                         std::set<std::string>& visited) {
  std::vector<Place> places = places_of(config);
  for (const std::string& file : config.backend_files) places.push_back({"a backend's file", file});
  for (const BackendConfig& backend : config.backends) {
    const auto* remote = std::get_if<RcloneOptions>(&backend.options.place);
    if (remote != nullptr) places.push_back({"rclone's config", remote->config_file});
  }
  // As they are written too, since a link that leads out of a mount is read through it.
  const std::vector<Place> written = places;
  follow_local_links(places);
  places.insert(places.end(), written.begin(), written.end());
  for (const Place& place : places) {
    const MountedFilesystem* mount =
        place.path.starts_with('/') ? mount_holding(mounts, place.path) : nullptr;
    if (mount == nullptr || mount->type != "fuse.strewfs") continue;
    if (mount->source == mounted || mount->source == config.path) return place;
    if (!visited.insert(mount->source).second) continue;
    try {
      if (find_place_in_mount(load_config(mount->source), mounted, mounts, visited)) return place;
    } catch (const Error& error) {
      log::debug("{}", error.what());  // that config may be another user's
    }
  }
  return std::nullopt;
}

}  // namespace

void check_places(const Config& config, const Setting& top) {
  const std::vector<MountedFilesystem> mounts = read_mount_table();
  const std::vector<PrivateFile> files = private_files_of(config, top);
  std::vector<Place> places = places_of(config);
  const std::size_t first_file = places.size();
  for (const PrivateFile& file : files) places.push_back({file.label, file.path});
  follow_local_links(places);

  const std::vector<Setting> entries = top.find("backends")->entries("backend");
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (std::size_t backend = 0; backend < std::min(i, entries.size()); ++backend) {
      const std::optional<std::string> overlap = find_overlap(places[i], places[backend], mounts);
      if (!overlap) continue;
      if (i < entries.size()) {
        entries[i].refuse("{}, so they are not independent; give each a place of its own",
                          *overlap);
      }
      if (i >= first_file) {
        files[i - first_file]
            .setting.labelled(places[i].label)
            .refuse("{}, whose provider could read it; move it out of there", *overlap);
      }
      top.find(places[i].key)
          .value_or(entries[backend])
          .labelled(places[i].label)
          .refuse("{}; set \"{}\" to keep it apart from the backends", *overlap, places[i].key);
    }
  }
  places.resize(entries.size());
  check_output(places, mounts);
}

std::vector<std::string> files_of_backends(const Setting& top) {
  std::vector<std::string> paths;
  for (const Setting& entry : top.find("backends")->entries("backend")) {
    std::vector<std::string_view> keys = split(kCredentialKeys, ' ');
    keys.emplace_back("ca");
    for (const std::string_view key : keys) {
      if (const auto file = entry.find(fmt::format("{}_file", key))) paths.push_back(file->path());
    }
  }
  return paths;
}

void check_apart_from_mounts(const Config& config, const std::string& mounted) {
  std::set<std::string> visited;
  if (const auto place = find_place_in_mount(config, mounted, read_mount_table(), visited)) {
    fail(Fault::kUsage,
         "{}: {} ({}) depends on this volume's own mount; choose a place outside the volume",
         config.path, place->label, place->path);
  }
}

BackendDirectories::BackendDirectories(const Config& config) : mounts_(read_mount_table()) {
  std::vector<Place> places = places_of(config);
  follow_local_links(places);
  for (std::size_t i = 0; i < config.backends.size(); ++i) {
    paths_.emplace_back(config.backends[i].name, places[i].path);
  }
}

std::optional<std::string> BackendDirectories::holder_of(const std::string& path) const {
  for (const auto& [name, directory] : paths_) {
    if (lies_in_by_any_name(path, directory, mounts_)) return name;
  }
  return std::nullopt;
}

void check_mount_point(const Config& config, const std::string& mount_point) {
  const std::string base = mount_point.starts_with('/') ? "/" : current_directory();
  std::vector<Place> places = places_of(config);
  places.push_back({"the mount point", absolute_path(mount_point, base)});
  follow_local_links(places);
  const Place mount = places.back();
  places.pop_back();

  const std::vector<MountedFilesystem> mounts = read_mount_table();
  for (const Place& place : places) {
    const std::optional<std::string> overlap = find_overlap(place, mount, mounts);
    if (overlap && (place.key == "backends" || lies_in(place.path, mount.path))) {
      fail(Fault::kUsage, "{}: {} {}; mount elsewhere, or change \"{}\"", config.path, place.label,
           *overlap, place.key);
    }
  }
}

}  // namespace strewfs

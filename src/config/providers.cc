#include "config/providers.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "backends/open.h"
#include "base/text.h"
#include "config/paths.h"
#include "config/url.h"

namespace strewfs {
namespace {

constexpr std::string_view kThisMachine = "localhost";
constexpr std::string_view kDiskPrefix = "the disk of ";
// These have a host for each region, bucket or account.
constexpr std::array<std::string_view, 7> kCloudDomains = {"amazonaws.com",
                                                           "backblazeb2.com",
                                                           "cloudflarestorage.com",
                                                           "digitaloceanspaces.com",
                                                           "googleapis.com",
                                                           "wasabisys.com",
                                                           "windows.net"};

// In doubt, two hosts get one domain: that costs an upload, where the opposite could cost a secret.
std::string holder_of_url(const std::string& url) {
  std::string host = comparable_url(url);
  host.erase(host.find('/'));
  const std::size_t colon = host.find(':', host.starts_with('[') ? host.find(']') : 0);
  const std::string port = colon == std::string::npos ? "" : host.substr(colon);
  host.resize(host.size() - port.size());
  // On loopback, each port leads to another server or tunnel.
  if (host == "localhost" || host == "[::1]" || host.starts_with("127."))
    return std::string(kThisMachine) + port;
  if (host.ends_with('.')) host.pop_back();
  const std::size_t dot = host.rfind('.');
  // A number or a short name may be another spelling of any such host.
  if (dot == std::string::npos || std::isdigit(host.back()) != 0 || host.ends_with(".local")) {
    return "nearby/" + host;
  }
  return host.substr(host.rfind('.', dot - 1) + 1) + "/" + host;
}

std::string holder_of_place(const DirectoryOptions& place) {
  return follow_links_promptly({place.path}).front();
}

std::string holder_of_place(const WebDavOptions& place) {
  return holder_of_url(place.url);
}

std::string holder_of_place(const S3Options& place) {
  return holder_of_url(place.endpoint.empty() ? "https://s3.amazonaws.com" : place.endpoint);
}

std::string holder_of_place(const AzureOptions& place) {
  return holder_of_url(place.endpoint.empty() ? "https://blob.core.windows.net" : place.endpoint);
}

// Two remotes of one type may be one account, so the type is their domain.
std::string holder_of_place(const RcloneOptions& place) {
  if (!place.server_url.empty()) return holder_of_url(place.server_url);
  return fmt::format("rclone-{}/{}", place.type, place.base_remote);
}

bool is_on_this_machine(std::string_view holder) {
  return holder.substr(0, holder.find(':')) == kThisMachine;
}

// What a provider can be known by. Two backends that have one of these in common are at one.
struct Clue {
  enum class Kind : std::uint8_t { kHost, kRemote, kName };

  Kind kind = Kind::kName;
  std::string text;

  bool operator==(const Clue&) const = default;
};

using Clues = std::vector<Clue>;

void add_host(const std::string& holder, Clues& clues) {
  if (is_on_this_machine(holder)) return;
  const std::size_t slash = holder.find('/');
  const std::string domain = holder.substr(0, slash);
  const bool is_cloud = std::ranges::count(kCloudDomains, domain) > 0;
  clues.push_back({Clue::Kind::kHost, is_cloud ? domain : holder.substr(slash + 1)});
}

// A mount's source is "REMOTE:PATH" for rclone, "[USER@]HOST:PATH" or "//HOST/SHARE".
void add_mount(const MountedFilesystem& mount, Clues& clues) {
  const std::string& source = mount.source;
  if (mount.type == "fuse.rclone") {
    const std::string remote = source.substr(0, source.find_first_of(":{,"));
    if (remote != source && !remote.empty() && remote.find('/') == std::string::npos) {
      clues.push_back({Clue::Kind::kRemote, remote});
    }
    return;
  }
  std::string host;
  if (mount.type.starts_with("nfs") || mount.type == "fuse.sshfs") {
    host = source.substr(0, source.find(':'));
    host.erase(0, host.find('@') + 1);
  } else if ((mount.type == "cifs" || mount.type == "smb3") && source.starts_with("//")) {
    host = source.substr(2, source.find('/', 2) - 2);
  }
  if (!host.empty() && is_made_of(host, "-.")) add_host(holder_of_url("https://" + host), clues);
}

// A bind mount shows the same disk at another point, so the first point stands for all.
std::string disk_of(const MountedFilesystem& mount, const std::vector<MountedFilesystem>& table) {
  return std::string(kDiskPrefix) +
         std::ranges::find(table, mount.device, &MountedFilesystem::device)->point;
}

// Also fills in the backend's storage.
Clues find_clues(BackendConfig& backend, const std::string& holder,
                 const std::vector<MountedFilesystem>& table) {
  Clues clues;
  backend.hosting.storage = holder;
  if (const auto* rclone = std::get_if<RcloneOptions>(&backend.options.place)) {
    if (!rclone->server_url.empty()) add_host(holder, clues);
    clues.push_back(
        {Clue::Kind::kRemote, rclone->base_remote.empty() ? rclone->remote : rclone->base_remote});
  } else if (!holder.starts_with('/')) {
    add_host(holder, clues);
  } else if (const MountedFilesystem* mount = mount_holding(table, holder)) {
    backend.hosting.storage = disk_of(*mount, table);
    add_mount(*mount, clues);
  }
  return clues;
}

// The directories are looked at together, so that dead mounts cost one wait.
std::vector<std::string> holders_of(const std::vector<BackendConfig>& backends) {
  std::vector<std::string> paths;
  for (const BackendConfig& backend : backends) {
    const auto* directory = std::get_if<DirectoryOptions>(&backend.options.place);
    if (directory != nullptr) paths.push_back(directory->path);
  }
  paths = follow_links_promptly(std::move(paths));
  std::vector<std::string> holders;
  for (auto path = paths.begin(); const BackendConfig& backend : backends) {
    const bool is_directory = std::holds_alternative<DirectoryOptions>(backend.options.place);
    holders.push_back(is_directory ? *path++ : holder_of(backend.options));
  }
  return holders;
}

// For each backend, the first that clues link it to, directly or through others.
std::vector<std::size_t> link_up(const std::vector<Clues>& clues) {
  std::vector<std::size_t> first(clues.size());
  std::iota(first.begin(), first.end(), 0);
  for (std::size_t one = 0; one < clues.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      if (std::ranges::find_first_of(clues[one], clues[other]) == clues[one].end()) continue;
      const std::size_t earlier = std::min(first[one], first[other]);
      const std::size_t later = std::max(first[one], first[other]);
      std::ranges::replace(first, later, earlier);
    }
  }
  return first;
}

std::string describe_clue(const Clue& clue) {
  switch (clue.kind) {
    case Clue::Kind::kHost:
      return clue.text;
    case Clue::Kind::kRemote:
      return "the rclone remote " + clue.text;
    default:
      return "provider: " + clue.text;
  }
}

std::string list_names(std::vector<std::string> names) {
  const std::string last = std::move(names.back());
  names.pop_back();
  return fmt::format("backends {} and {}", join(names, ", "), last);
}

// The backends that have a `key` in common, though they are at different providers unless
// `is_provider`. An empty key is none.
std::vector<std::pair<std::string, std::string>> find_groups(
    const Config& config, const std::function<std::string(const Hosting&)>& key, bool is_provider) {
  std::vector<std::pair<std::string, std::string>> groups;
  std::set<std::string> seen = {""};
  for (const BackendConfig& first : config.backends) {
    const std::string common = key(first.hosting);
    if (!seen.insert(common).second) continue;
    std::vector<std::string> names;
    std::set<std::string> providers;
    for (const BackendConfig& backend : config.backends) {
      if (key(backend.hosting) != common) continue;
      names.push_back(in_quotes(backend.name));
      providers.insert(backend.hosting.provider);
    }
    if ((is_provider ? names.size() : providers.size()) < 2) continue;
    groups.emplace_back(list_names(std::move(names)), common);
  }
  return groups;
}

std::vector<std::string> shared_providers(const Config& config) {
  std::vector<std::string> lines;
  for (const auto& [names, provider] : find_groups(config, &Hosting::provider, true)) {
    lines.push_back(fmt::format("{} are at one provider ({})", names, provider));
  }
  return lines;
}

}  // namespace

std::string holder_of(const BackendOptions& options) {
  return std::visit([](const auto& place) { return holder_of_place(place); }, options.place);
}

bool is_on_remote_mount(const std::vector<MountedFilesystem>& table, const std::string& path) {
  const MountedFilesystem* mount = mount_holding(table, path);
  constexpr std::array<std::string_view, 7> kRemote = {"fuse", "nfs",      "cifs", "smb",
                                                       "9p",   "virtiofs", "ceph"};
  return mount != nullptr && mount->type != "fuseblk" &&
         std::ranges::any_of(kRemote, [&](auto type) { return mount->type.starts_with(type); });
}

void read_hosting(std::vector<BackendConfig>& backends, const std::vector<Setting>& entries) {
  const std::vector<MountedFilesystem> table = read_mount_table();
  const std::vector<std::string> holders = holders_of(backends);
  std::vector<Clues> clues;
  for (std::size_t i = 0; i < backends.size(); ++i) {
    if (const auto capacity = entries[i].find("capacity")) {
      backends[i].hosting.capacity_bytes = capacity->size(2 * kMiB, kGiB * kMiB);
    }
    Clues& own = clues.emplace_back(find_clues(backends[i], holders[i], table));
    if (const auto provider = entries[i].find("provider")) {
      own.push_back({Clue::Kind::kName, to_lower(provider->text())});
      own.push_back({Clue::Kind::kHost, to_lower(provider->text())});
    }
    own.push_back({Clue::Kind::kName, to_lower(backends[i].name)});
  }
  const std::vector<std::size_t> first = link_up(clues);
  for (std::size_t i = 0; i < backends.size(); ++i) {
    // A name may pass to another place, so one that is on its own goes by its place.
    const bool is_alone = std::ranges::count(first, first[i]) == 1;
    backends[i].hosting.provider =
        is_alone ? describe(backends[i].options) : describe_clue(clues[first[i]].front());
  }
}

int count_providers(const Config& config, const std::vector<std::string>& names) {
  std::set<std::string_view> providers;
  for (const BackendConfig& backend : config.backends) {
    if (names.empty() || std::ranges::count(names, backend.name) > 0) {
      providers.insert(backend.hosting.provider);
    }
  }
  return static_cast<int>(providers.size());
}

int providers_among(const Config& config, std::size_t member_count) {
  const int surplus = static_cast<int>(config.backends.size()) - count_providers(config);
  return std::max(static_cast<int>(member_count) - surplus, 1);
}

std::string describe_shared_providers(const Config& config) {
  return join(shared_providers(config), ", and ");
}

std::vector<std::string> describe_sharing(const Config& config) {
  std::vector<std::string> lines = shared_providers(config);
  for (std::string& line : lines) line += ", and count as one";
  const auto local_host = [](const Hosting& hosting) -> std::string {
    if (is_on_this_machine(hosting.storage)) return "a host, this machine";
    return hosting.storage.starts_with(kDiskPrefix) ? hosting.storage : "";
  };
  for (const auto& [names, common] : find_groups(config, local_host, false)) {
    lines.push_back(fmt::format(
        "{} share {}; they count separately, though they may be lost together", names, common));
  }
  for (const BackendConfig& backend : config.backends) {
    const auto* rclone = std::get_if<RcloneOptions>(&backend.options.place);
    if (rclone == nullptr || !rclone->type.empty()) continue;
    lines.push_back(fmt::format(
        "it is unknown whether backend {} is independent, since rclone's config is encrypted or "
        "lacks its remote; if it shares an account or a host with another, say so with `provider`",
        in_quotes(backend.name)));
  }
  return lines;
}

}  // namespace strewfs

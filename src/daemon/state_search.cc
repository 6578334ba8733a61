#include "daemon/state_search.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <tuple>

#include "base/log.h"
#include "base/wire.h"
#include "config/backend_reader.h"
#include "crypto/hash.h"
#include "journal/directory.h"

namespace strewfs {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPathHashDigits = 12;

// The file `configs`.
struct ConfigList {
  struct User {
    std::string path;
    std::vector<Digest> places;

    bool operator==(const User&) const = default;
    static void fields(auto& self, auto& wire) { wire(self.path, self.places); }
  };

  VolumeId volume{};
  std::vector<User> users;

  static void fields(auto& self, auto& wire) { wire(self.volume, self.users); }
};

// How a directory stands to a config; a later one is a better claim.
enum class Kinship : std::uint8_t {
  kCopy,       // it serves configs that exist, and name other places
  kAbandoned,  // its configs are gone, or not known
  kSamePath,
  kSamePlaces,
};

// A default state directory, as one config sees it.
struct FoundState {
  std::string path;
  std::optional<VolumeId> volume;
  CommitId commit;
  std::optional<ConfigList> list;
  fs::file_time_type listed_at;
  Kinship kinship = Kinship::kAbandoned;
  bool has_path = false;  // by its list, or by its name
  bool has_most_places = false;
};

std::string hash_of_path(const Config& config) {
  return to_hex(sha256(as_bytes(config.path))).substr(0, kPathHashDigits);
}

// A `state_dir` that someone has put beside the default ones is none of ours.
bool is_default_name(std::string_view name) {
  const std::size_t dash = name.rfind('-');
  const std::string_view digits = dash == name.npos ? name : name.substr(dash + 1);
  return from_hex(digits) &&
         digits.size() == (dash == name.npos ? 2 * sizeof(VolumeId) : kPathHashDigits);
}

ConfigList::User as_user(const Config& config) {
  ConfigList::User user{config.path};
  for (const BackendConfig& backend : config.backends) {
    user.places.push_back(sha256(as_bytes(place_of(backend.options))));
  }
  return user;
}

bool is_gone(const ConfigList::User& user) {
  return access(user.path.c_str(), F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

std::optional<ConfigList> read_list(const std::string& directory) {
  try {
    return from_wire<ConfigList>(read_file(directory + "/configs", kMiB));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_list(const std::string& directory, const ConfigList& list) {
  try {
    make_directories(directory);
    replace_file(directory + "/configs", as_bytes(to_wire(list)));
  } catch (const Error& error) {
    log::debug("{}", error.what());  // a reader can do without, and a writer fails at the lock
  }
}

void find_kinship(FoundState& state, const Config& config) {
  state.has_path = state.path.ends_with("-" + hash_of_path(config));
  if (!state.list) {
    state.has_most_places = state.has_path;
    if (state.has_path) state.kinship = Kinship::kSamePlaces;
    return;
  }
  const std::vector<Digest> places = as_user(config).places;
  if (!std::ranges::all_of(state.list->users, is_gone)) state.kinship = Kinship::kCopy;
  for (const ConfigList::User& user : state.list->users) {
    const auto shared = std::ranges::count_if(
        places, [&](const Digest& place) { return std::ranges::count(user.places, place) > 0; });
    if (2 * shared > std::ssize(places)) state.has_most_places = true;
    if (shared > 0) state.kinship = Kinship::kSamePlaces;
    if (user.path != config.path) continue;
    state.has_path = true;
    state.kinship = std::max(state.kinship, Kinship::kSamePath);
  }
}

std::vector<FoundState> find_states(const Config& config) {
  std::vector<FoundState> states;
  std::error_code unreadable;
  for (const auto& entry :
       fs::directory_iterator(fs::path(config.state_dir).parent_path(), unreadable)) {
    if (!is_default_name(entry.path().filename().native())) continue;
    FoundState& state = states.emplace_back(FoundState{.path = entry.path()});
    state.list = read_list(state.path);
    state.listed_at = fs::last_write_time(state.path + "/configs", unreadable);
    if (state.list) state.volume = state.list->volume;
    if (const auto memory = StateDirectory(state.path).recall()) {
      state.volume = memory->volume;
      state.commit = memory->commit;
    }
    find_kinship(state, config);
  }
  return states;
}

// The path says which volume is expected when the places do not: they may have been edited.
std::optional<VolumeId> expected_volume(const std::vector<FoundState>& states) {
  const auto claim = [](const FoundState& state) {
    return std::tuple(state.has_most_places, state.has_path, state.listed_at);
  };
  const auto best = std::ranges::max_element(states, {}, claim);
  if (best == states.end() || !(best->has_most_places || best->has_path)) return std::nullopt;
  return best->volume;
}

// Among equals, the one that remembers most is also the one in which a writer would be running.
const FoundState* choose_state(const std::vector<FoundState>& states,
                               const std::optional<VolumeId>& volume) {
  const auto claim = [](const FoundState& state) {
    return std::tie(state.kinship, state.commit, state.path);
  };
  const FoundState* best = nullptr;
  for (const FoundState& state : states) {
    const bool fits = state.volume ? state.volume == volume : state.has_path;
    if (!fits || state.kinship == Kinship::kCopy) continue;
    if (best == nullptr || claim(*best) < claim(state)) best = &state;
  }
  return best;
}

void move_state(Config& config, const std::string& path) {
  if (config.disk_cache && config.disk_cache->directory == config.state_dir + "/cache") {
    config.disk_cache->directory = path + "/cache";
  }
  config.state_dir = path;
}

std::string name_new_state(const Config& config, const VolumeId& volume,
                           const std::vector<FoundState>& states) {
  const std::string path = fs::path(config.state_dir).parent_path() / to_hex(volume);
  // One that is yet to be listed is being made by another process, for the same purpose.
  const bool is_taken = std::ranges::any_of(
      states, [&](const FoundState& state) { return state.path == path && state.volume; });
  return is_taken ? fmt::format("{}-{}", path, hash_of_path(config)) : path;
}

// The next writer finds out whether the journal fits, if this directory has none of its own.
void take_unsent(const std::string& from, const std::string& to, Random& random) {
  Disk& disk = local_disk();
  std::vector<std::string> paths = spools_in(from);
  for (const std::string& journal : journals_in(from)) {
    if (journal == journal_in(from)) move_catalog_into_journal(disk, from);
    paths.push_back(journal);
  }
  for (const std::string& path : paths) {
    std::error_code absent;
    if (path != journal_in(from) || !segments_in(journal_in(to)).empty()) {
      log::info("{} is moved to {}", path, set_aside(disk, path, to, random));
      continue;
    }
    fs::remove_all(journal_in(to), absent);
    make_stand_in(disk, to);
    disk.rename(path, journal_in(to));
    update_stand_in(disk, from);
  }
}

}  // namespace

bool locate_state(Config& config) {
  if (!config.state_dir_is_default) return true;
  const std::vector<FoundState> states = find_states(config);
  const FoundState* chosen =
      choose_state(states, config.volume ? config.volume : expected_volume(states));
  if (chosen != nullptr) move_state(config, chosen->path);
  return chosen != nullptr;
}

void settle_state(Config& config, const VolumeId& volume) {
  if (!config.state_dir_is_default) return;
  const std::vector<FoundState> states = find_states(config);
  const FoundState* chosen = choose_state(states, volume);
  move_state(config, chosen != nullptr ? chosen->path : name_new_state(config, volume, states));

  const auto is_this = [&](const ConfigList::User& user) { return user.path == config.path; };
  ConfigList list = chosen != nullptr ? chosen->list.value_or(ConfigList()) : ConfigList();
  if (const ConfigList::User user = as_user(config); std::ranges::count(list.users, user) == 0) {
    list.volume = volume;
    std::erase_if(list.users, is_gone);
    std::erase_if(list.users, is_this);
    list.users.push_back(user);
    write_list(config.state_dir, list);
  }
  for (const FoundState& state : states) {
    if (state.path == config.state_dir || !state.has_path || !state.volume) continue;
    ConfigList left = state.list.value_or(ConfigList{*state.volume});
    if (std::erase_if(left.users, is_this) > 0 || !state.list) write_list(state.path, left);
  }
}

std::vector<OtherState> other_states_of(const Config& config) {
  if (!config.state_dir_is_default) return {};
  const std::vector<FoundState> states = find_states(config);
  const auto own = std::ranges::find(states, config.state_dir, &FoundState::path);
  const std::optional<VolumeId> volume = own != states.end() ? own->volume : config.volume;
  std::vector<OtherState> others;
  for (const FoundState& state : states) {
    if (volume && state.volume == volume && state.path != config.state_dir) {
      others.push_back({state.path, state.kinship == Kinship::kCopy});
    }
  }
  return others;
}

void take_over_other_states(const Config& config, Random& random) {
  for (const OtherState& other : other_states_of(config)) {
    try {
      StateDirectory state(other.path);
      if (other.is_of_a_copy || !state.try_lock()) continue;
      take_unsent(other.path, config.state_dir, random);
      std::error_code ignored;
      fs::remove(state.catalog_path(), ignored);
      fs::remove(state.key_path(), ignored);
      fs::remove_all(other.path + "/cache", ignored);
    } catch (const Error& error) {
      log::warning("cannot take over the state directory {}: {}", other.path, error.what());
    }
  }
}

PastState::PastState(Config& config)
    : path_(fs::absolute(fs::temp_directory_path()) / "strewfs-as-of-XXXXXX") {
  if (!config.volume && locate_state(config)) {
    if (const auto memory = StateDirectory(config.state_dir).recall())
      config.volume = memory->volume;
  }
  if (mkdtemp(path_.data()) == nullptr) fail_errno("cannot make " + path_);
  config.state_dir = path_;
  config.state_dir_is_default = false;
  config.disk_cache.reset();
}

PastState::~PastState() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace strewfs

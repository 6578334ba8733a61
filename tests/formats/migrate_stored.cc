// Migrates a stored volume of format 1 in the simulated network, again and again, and kills the
// writer at each of its calls in turn. The volume must read the same after each kill, and once the
// next writer has finished the work. tests/formats/test_migration.py runs it:
//
//   migrate_stored CONFIG [SNAPSHOT...]
//
// The backends, and the state directory if there is one, lie beside the config, and are only read.
#include <filesystem>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"
#include "daemon/daemon.h"
#include "pool/numbered_names.h"
#include "tests/simulation/network.h"
#include "tests/simulation/scratch_directory.h"
#include "tests/unit/fs/image.h"
#include "tests/unit/support/fake_clock.h"

namespace strewfs::simulation {
namespace {

namespace fs = std::filesystem;
using Access = OpenOptions::Access;
using Trees = std::map<std::string, Image>;  // by snapshot; "" is the volume itself

constexpr std::size_t kFormatOffset = 8;  // in a marker

struct StoredVolume {
  Config config;
  std::map<std::string, Objects> backends;
  std::vector<std::string> trees{""};
};

StoredVolume load_stored(const std::vector<std::string>& arguments) {
  StoredVolume stored{load_config(arguments.at(0))};
  stored.trees.insert(stored.trees.end(), arguments.begin() + 1, arguments.end());
  for (const BackendConfig& backend : stored.config.backends) {
    const fs::path root = fs::path(arguments.at(0)).parent_path() / backend.name;
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(root)) {
      if (!file.is_regular_file()) continue;
      stored.backends[backend.name][file.path().lexically_relative(root)] =
          std::make_shared<const std::string>(read_file(file.path(), kGiB));
    }
  }
  return stored;
}

// One copy of the volume, and the machine that migrates it.
class Trial {
 public:
  Trial(const StoredVolume& stored, std::uint64_t seed)
      : stored_(stored),
        chance_(seed),
        random_(make_stream_random(Key(sha256(as_bytes(to_wire(seed)))))) {
    for (const auto& [name, objects] : stored.backends) network_.provider(name).objects = objects;
    if (fs::exists(stored.config.state_dir)) fs::copy(stored.config.state_dir, path("writer"));
  }

  void set_weather(const std::string& backend, Weather weather) {
    network_.provider(backend).weather = weather;
  }

  // Mounts for writing and unmounts. False if that took fewer than `fatal_call` calls.
  bool write(std::uint64_t fatal_call = 0) {
    const auto line = std::make_shared<Line>();
    network_.before_call = [&, calls = std::uint64_t{0}](const Request&) mutable {
      if (++calls == fatal_call) line->cut = true;
    };
    try {
      const auto daemon = open("writer", {.access = Access::kWrite, .break_lease = true}, line);
      daemon->run_periodic_tasks();
      if (!line->cut) daemon->close();
    } catch (const Error&) {
      if (!line->cut) throw;
    }
    network_.before_call = nullptr;
    if (journal_.violation()) fail(Fault::kFailed, "{}", *journal_.violation());
    return line->cut;
  }

  void land_some_late_calls() {
    while (chance_.one_in(2)) network_.land_late_call();
  }

  // On a machine that has never seen the volume.
  Trees read() {
    Trees trees;
    for (const std::string& snapshot : stored_.trees) {
      remove_tree(path("reader"));
      const auto daemon = open("reader", {.snapshot = snapshot}, std::make_shared<Line>());
      trees[snapshot] = image_of(daemon->vfs());
    }
    return trees;
  }

  // Release 1 writes only with a quorum of backends on which it finds no newer marker.
  void check_release_1_is_shut_out() {
    const auto is_new_commit = [](const std::string& bytes) {
      return bytes.starts_with("strewkey");
    };
    const auto is_new_marker = [](const std::string& bytes) {
      return bytes.size() > kFormatOffset && bytes[kFormatOffset] == kFormatVersion &&
             is_whole_marker(bytes);
    };
    if (count_holders(kLogFolder, is_new_commit) > 0 &&
        2 * count_holders(kMarkerFolder, is_new_marker) <= stored_.backends.size()) {
      fail(Fault::kFailed, "there is a commit of format 2, but too few markers say so");
    }
  }

  bool has_old_markers() {
    return count_holders(kMarkerFolder, [](const std::string& bytes) {
             return bytes.size() > kFormatOffset && bytes[kFormatOffset] == 1;
           }) > 0;
  }

  // The same for kills that leave the same behind, whatever the writer drew.
  std::string outline() {
    std::string outline = to_wire(fs::exists(path("writer/spool")));
    for (const auto& [backend, before] : stored_.backends) {
      for (const auto& [name, bytes] : network_.provider(backend).objects) {
        outline += before.contains(name) ? name : name.substr(0, name.find('/'));
        outline += to_wire(name.starts_with(kShareFolder) ? 0 : bytes->size());
      }
      outline += '\n';
    }
    return outline;
  }

 private:
  static bool is_whole_marker(const std::string& bytes) {
    try {
      decode_marker(bytes);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  std::size_t count_holders(std::string_view folder, const auto& is_wanted) {
    return std::ranges::count_if(stored_.backends, [&](const auto& backend) {
      return std::ranges::any_of(network_.provider(backend.first).objects, [&](const auto& object) {
        return object.first.starts_with(folder) && is_wanted(*object.second);
      });
    });
  }

  std::string path(std::string_view name) const {
    return fmt::format("{}/{}", directory_.path(), name);
  }

  std::unique_ptr<Daemon> open(std::string_view machine, const OpenOptions& options,
                               const std::shared_ptr<Line>& line) {
    Config config = stored_.config;
    config.state_dir = path(machine);
    const auto connect = [this, line](const BackendConfig& backend) {
      return network_.connect(backend.name, line);
    };
    return std::make_unique<Daemon>(
        config, options,
        Environment{.runtime = {clock_, *random_, /*threaded=*/false}, .open_backend = connect});
  }

  const StoredVolume& stored_;
  Journal journal_{false};
  Chance chance_;
  FakeClock clock_;
  Network network_{chance_, clock_, journal_, Plant::kNone};
  ScratchDirectory directory_;
  std::unique_ptr<Random> random_;
};

void require_same(const Trees& expected, const Trees& found) {
  for (const auto& [name, image] : expected) {
    if (const std::optional<std::string> difference = find_difference(image, found.at(name))) {
      fail(Fault::kFailed, "the tree \"{}\" differs: {}", name, *difference);
    }
  }
}

// `away` names a backend that misses the first writer, or is empty.
void kill_at_each_call(const StoredVolume& stored, const std::string& away) {
  Trial whole(stored, 0);
  const Trees before = whole.read();
  whole.write();
  const Trees after = whole.read();  // with what a spool adds
  if (!fs::exists(stored.config.state_dir)) require_same(before, after);
  if (whole.has_old_markers()) fail(Fault::kFailed, "an old marker is left");

  std::set<std::string> outlines;
  std::uint64_t call = 0;
  for (bool was_killed = true; was_killed;) {
    Trial trial(stored, ++call);
    try {
      if (!away.empty()) trial.set_weather(away, Weather::kAway);
      was_killed = trial.write(call);
      if (!away.empty()) trial.set_weather(away, Weather::kFine);
      trial.check_release_1_is_shut_out();
      trial.land_some_late_calls();
      if (!outlines.insert(trial.outline()).second) continue;
      if (const Trees found = trial.read(); found != before) require_same(after, found);
      trial.write();
      trial.land_some_late_calls();
      trial.check_release_1_is_shut_out();
      require_same(after, trial.read());
    } catch (const Error& error) {
      fail(Fault::kFailed, "after a kill at call {}, with \"{}\" away: {}", call, away,
           error.what());
    }
  }
  fmt::print("{} kills left {} different states\n", call - 1, outlines.size());
}

}  // namespace
}  // namespace strewfs::simulation

int main(int argc, char** argv) {
  using namespace strewfs;
  log::set_level(log::Level::kOff);
  try {
    const simulation::StoredVolume stored = simulation::load_stored({argv + 1, argv + argc});
    simulation::kill_at_each_call(stored, "");
    if (stored.backends.size() > 2) simulation::kill_at_each_call(stored, "b0");
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

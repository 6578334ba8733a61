#include "daemon/unsent.h"

#include <filesystem>

#include "base/text.h"
#include "daemon/spool.h"
#include "daemon/state_search.h"

namespace strewfs {
namespace {

// `is_stored` throws kCorrupt for a spool that cannot be read.
Unsent list_unsent(const Config& config, const std::function<bool(const std::string&)>& is_stored) {
  std::vector<OtherState> states = other_states_of(config);
  states.insert(states.begin(), {config.state_dir});
  Unsent unsent;
  for (const OtherState& state : states) {
    for (const std::string& path : spools_in(state.path)) {
      std::string mend = "a mount for writing stores them, once the backends are there";
      if (state.is_of_a_copy) {
        mend = "they were made through a config with other places, so mount with that one";
      }
      try {
        if (is_stored(path)) continue;
      } catch (const Error& error) {
        if (error.fault() == Fault::kCorrupt) {
          mend = "that file is damaged, or needs the keys of the config that wrote it";
        }
      }
      std::error_code gone;  // a writer has just stored it
      const std::uint64_t bytes = std::filesystem::file_size(path, gone);
      if (gone) continue;
      unsent.bytes += bytes;
      unsent.problems.push_back(fmt::format("{} of changes are only on this machine, in {}; {}",
                                            format_size(bytes), path, mend));
    }
  }
  return unsent;
}

}  // namespace

Unsent find_unsent(const Config& config) {
  return list_unsent(config, [](const std::string&) { return false; });
}

Unsent find_unsent(const Config& config, const Metadata& metadata) {
  const std::string own_path = StateDirectory(config.state_dir).spool_path();
  const Spool spool(own_path, metadata.volume().keys().local, metadata.runtime().random);
  return list_unsent(config, [&](const std::string& path) {
    if (spool.is_in(*metadata.view(), path)) return true;
    // One that stays set aside may be damaged past its header, and then no mount stores it.
    if (path != own_path) spool.verify(path);
    return false;
  });
}

}  // namespace strewfs

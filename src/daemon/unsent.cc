#include "daemon/unsent.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/text.h"
#include "daemon/spool.h"
#include "daemon/state_search.h"

namespace strewfs {
namespace {

// A spool of release 1 counts as a journal of one segment.
std::vector<SegmentFile> files_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};  // a writer has just stored it
  if (S_ISDIR(status.st_mode)) return segments_in(path);
  return {{.since = status.st_mtime, .size_bytes = static_cast<std::uint64_t>(status.st_size)}};
}

void add_unsent(Unsent& unsent, const std::string& path, std::string_view mend) {
  const std::vector<SegmentFile> files = files_of(path);
  std::uint64_t bytes = 0;
  for (const SegmentFile& file : files) bytes += file.size_bytes;
  if (bytes == 0) return;
  const std::int64_t since = files.front().since;
  unsent.bytes += bytes;
  unsent.since = std::min(since, unsent.since.value_or(since));
  unsent.problems.push_back(
      fmt::format("{} of changes are only on this machine since {}, in {}; {}", format_size(bytes),
                  format_time(since), path, mend));
}

// `is_stored` throws kCorrupt for one that is damaged.
Unsent list_unsent(const Config& config, const std::function<bool(const std::string&)>& is_stored) {
  std::vector<OtherState> states = other_states_of(config);
  states.insert(states.begin(), {config.state_dir});
  Unsent unsent;
  for (const OtherState& state : states) {
    std::vector<std::string> paths = journals_in(state.path);
    std::ranges::move(spools_in(state.path), std::back_inserter(paths));
    for (const std::string& path : paths) {
      std::string mend = "a mount for writing stores them, once the backends are there";
      if (state.is_of_a_copy) {
        mend = "they were made through a config with other places, so mount with that one";
      }
      try {
        if (is_stored(path)) continue;
      } catch (const Error& error) {
        if (error.fault() == Fault::kCorrupt) {
          mend =
              "that file is damaged, or needs the keys of the config that wrote it; a mount for "
              "writing keeps what can be read of it as a snapshot";
        }
      }
      add_unsent(unsent, path, mend);
    }
  }
  return unsent;
}

}  // namespace

Unsent find_unsent(const Config& config) {
  return list_unsent(config, [](const std::string&) { return false; });
}

Unsent find_unsent(OpenVolume& open, const Commit& head, bool is_writing) {
  const std::string own = journal_in(open.state.path());
  return list_unsent(open.config, [&](const std::string& path) {
    if (path == own && is_writing) return true;
    if (!std::filesystem::is_directory(path)) {
      const Spool spool(path, open.local_key());
      return spool.is_in(*open.catalog.view());
    }
    if (path == own) {
      const Base base = Base::of(*open.catalog.view(), head);
      return JournalReader(open.disk, path, open.local_key()).is_published_in(base);
    }
    if (is_noted_as_damaged(path)) fail(Fault::kCorrupt, "it is damaged");
    return false;
  });
}

}  // namespace strewfs

#include "journal/directory.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"

namespace strewfs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJournalName = "journal";
constexpr std::string_view kSpoolName = "spool";
constexpr std::string_view kCatalogName = "catalog";
constexpr std::string_view kAside = ".unsent-";

// A directory that cannot be listed must not pass for an empty one.
std::vector<fs::path> paths_in(const std::string& directory) {
  std::error_code failure;
  const fs::directory_iterator entries(directory, failure);
  if (failure && failure != std::errc::no_such_file_or_directory &&
      failure != std::errc::not_a_directory) {
    fail(Fault::kFailed, "cannot list {}: {}", directory, failure.message());
  }
  std::vector<fs::path> paths(begin(entries), end(entries));
  std::ranges::sort(paths);
  return paths;
}

std::uint64_t size_of(const fs::path& path) {
  std::error_code gone;
  const std::uint64_t size_bytes = fs::file_size(path, gone);
  return gone ? 0 : size_bytes;
}

bool is_named(const fs::path& path, std::string_view stem) {
  const std::string name = path.filename();
  return name == stem ||
         (name.starts_with(fmt::format("{}{}", stem, kAside)) && name.rfind('.') == stem.size());
}

std::string stand_in_path(const std::string& state_directory) {
  return fmt::format("{}/{}", state_directory, kSpoolName);
}

}  // namespace

std::string journal_in(const std::string& state_directory) {
  return fmt::format("{}/{}", state_directory, kJournalName);
}

std::string segment_path(const std::string& journal, std::uint64_t number, std::int64_t since) {
  return fmt::format("{}/{:012}-{}", journal, number, std::max<std::int64_t>(since, 0));
}

std::string sync_note_path(const std::string& journal) {
  return journal + "/synced";
}

std::vector<SegmentFile> segments_in(const std::string& journal) {
  std::vector<SegmentFile> segments;
  for (const fs::path& path : paths_in(journal)) {
    const std::string name = path.filename();
    SegmentFile segment{.path = path, .size_bytes = size_of(path)};
    const char* end = name.data() + name.size();
    const char* dash = std::from_chars(name.data(), end, segment.number).ptr;
    if (dash != end) std::from_chars(dash + 1, end, segment.since);
    if (fs::path(segment_path(journal, segment.number, segment.since)).filename() == name) {
      segments.push_back(std::move(segment));
    }
  }
  return segments;
}

std::vector<std::string> journals_in(const std::string& state_directory) {
  std::vector<std::string> journals;
  for (const fs::path& path : paths_in(state_directory)) {
    if (is_named(path, kJournalName) &&
        std::ranges::any_of(segments_in(path), &SegmentFile::size_bytes)) {
      journals.push_back(path);
    }
  }
  return journals;
}

std::vector<std::string> spools_in(const std::string& state_directory) {
  std::vector<std::string> spools;
  for (const fs::path& path : paths_in(state_directory)) {
    if (is_named(path, kSpoolName) && size_of(path) > 0) spools.push_back(path);
  }
  return spools;
}

void note_damage(Disk& disk, const std::string& journal) {
  disk.open(journal + "/damaged", Disk::Mode::kUpdateOrCreate);
}

bool is_noted_as_damaged(const std::string& journal) {
  std::error_code missing;
  return fs::exists(journal + "/damaged", missing);
}

void remove_catalog_from_journal(Disk& disk, const std::string& journal) {
  for (const fs::path& path : paths_in(journal)) {
    if (path.filename().native().starts_with(kCatalogName)) disk.remove(path);
  }
}

void move_catalog_into_journal(Disk& disk, const std::string& state_directory) {
  const fs::path journal = journal_in(state_directory);
  for (const fs::path& path : paths_in(state_directory)) {
    const fs::path moved = journal / path.filename();
    if (path.filename().native().starts_with(kCatalogName) && size_of(moved) == 0) {
      disk.rename(path, moved);
    }
  }
}

std::string set_aside(Disk& disk, const std::string& path, const std::string& state_directory,
                      Random& random) {
  const bool is_spool = is_named(path, kSpoolName);
  std::string kept =
      fmt::format("{}/{}{}{:08x}", state_directory, is_spool ? kSpoolName : kJournalName, kAside,
                  random.draw<std::uint32_t>());
  if (!is_spool) disk.sync_directory(path);
  disk.rename(path, kept);
  if (size_of(path + ".catalog") > 0) disk.rename(path + ".catalog", kept + ".catalog");
  update_stand_in(disk, state_directory);
  update_stand_in(disk, fs::path(path).parent_path());
  disk.sync_directory(state_directory);
  return kept;
}

void make_stand_in(Disk& disk, const std::string& state_directory) {
  disk.open(stand_in_path(state_directory), Disk::Mode::kUpdateOrCreate);
}

void update_stand_in(Disk& disk, const std::string& state_directory) {
  try {
    if (!spools_in(state_directory).empty() || !journals_in(state_directory).empty()) {
      make_stand_in(disk, state_directory);
    } else {
      disk.remove(stand_in_path(state_directory));
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace strewfs

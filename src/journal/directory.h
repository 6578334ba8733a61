#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/disk.h"
#include "crypto/random.h"

// Where a state directory keeps what is only on this machine. None of this needs a key.
//
//   journal/              the segments of the journal; it has none while all is published
//   journal.unsent-ID/    a journal that does not fit the volume, with the catalog that it does fit
//   spool.unsent-ID       a spool of release 1 that does not fit
//   spool                 a spool of release 1; or empty, while any of the above holds anything
namespace strewfs {

struct SegmentFile {
  std::string path;
  std::uint64_t number = 0;
  std::int64_t since = 0;  // the time of its oldest change, in seconds since 1970
  std::uint64_t size_bytes = 0;
};

std::string journal_in(const std::string& state_directory);
std::string segment_path(const std::string& journal, std::uint64_t number, std::int64_t since);
// The file that says how much of the journal has been synced.
std::string sync_note_path(const std::string& journal);

// Oldest first.
std::vector<SegmentFile> segments_in(const std::string& journal);
// The journals that hold anything, set aside or not.
std::vector<std::string> journals_in(const std::string& state_directory);
std::vector<std::string> spools_in(const std::string& state_directory);

// Spares each report the reading of a journal that was found damaged.
void note_damage(Disk& disk, const std::string& journal);
bool is_noted_as_damaged(const std::string& journal);

// Moves the catalog of a state directory into its journal, unless that has one.
void move_catalog_into_journal(Disk& disk, const std::string& state_directory);
// Removes the one that a journal has brought from another state directory, if any.
void remove_catalog_from_journal(Disk& disk, const std::string& journal);
// Moves a journal, or a spool and its catalog, into a state directory as one that is set aside.
// Returns its new path.
std::string set_aside(Disk& disk, const std::string& path, const std::string& state_directory,
                      Random& random);

// People and their scripts may delete a state directory that has no file named `spool`. The first
// makes an empty one; the second makes or removes it, by what the directory holds.
void make_stand_in(Disk& disk, const std::string& state_directory);
void update_stand_in(Disk& disk, const std::string& state_directory);

}  // namespace strewfs

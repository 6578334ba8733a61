#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/file.h"
#include "crypto/key.h"

namespace strewfs {

// What one export has made in its destination, so that a second run of it can tell its own work
// from what it must leave alone. A file is known by its inode and its time of change, which any
// edit, move or change of mode advances. A directory is known by its birth, mode and owner.
//
// The ledger is a cache: without it, all that is in the destination counts as somebody else's.
// So a failure to read or write it is logged, never thrown.
class ExportLedger {
 public:
  using Status = struct statx;

  // A ledger that keeps nothing.
  ExportLedger() = default;
  // The ledger, kept in `directory`, of exporting `source` to the directory `destination`.
  ExportLedger(const std::string& directory, const Key& key, std::string_view source,
               const Status& destination);

  // Of `name` in `directory` without following a link; of `directory` itself if `name` is empty.
  static std::optional<Status> look_at(int directory, const std::string& name);

  // A short stand-in for `facts`, which reveals nothing of them.
  std::uint64_t digest_of(std::string_view facts) const;

  // The version that `found` was noted with; nothing if it never was, or has changed since.
  std::optional<std::uint64_t> version_of(const Status& found) const;
  // Notes the export's own work, as it stands.
  void note(int directory, const std::string& name, std::uint64_t version);

 private:
  struct Note {
    std::uint64_t stamp = 0;
    std::uint64_t version = 0;
  };

  std::uint64_t stamp_of(const Status& found) const;
  void load(const std::string& path);

  Key key_;
  Descriptor file_;
  std::unordered_map<std::uint64_t, Note> notes_;  // by inode number; those of earlier runs
};

}  // namespace strewfs

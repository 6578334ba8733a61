#include "jobs/export/export_ledger.h"

#include <fcntl.h>

#include <array>
#include <bit>

#include "base/error.h"
#include "base/log.h"
#include "crypto/hash.h"

namespace strewfs {
namespace {

// The file is a sequence of these, in the machine's byte order. Of one inode's, the last counts.
struct LedgerRecord {
  std::uint64_t inode = 0;
  std::uint64_t stamp = 0;
  std::uint64_t version = 0;
};
using LedgerBytes = std::array<std::uint8_t, sizeof(LedgerRecord)>;

LedgerBytes bytes_of(const LedgerRecord& record) {
  return std::bit_cast<LedgerBytes>(record);
}

std::string facts_of(const statx_timestamp& time) {
  return fmt::format("{}.{}", time.tv_sec, time.tv_nsec);
}

bool has_birth(const ExportLedger::Status& found) {
  return (found.stx_mask & STATX_BTIME) != 0;
}

std::string identity_of(const ExportLedger::Status& found) {
  return fmt::format("{} {}", found.stx_ino, has_birth(found) ? facts_of(found.stx_btime) : "");
}

void warn_of_ledger(const Error& error) {
  log::warning("a second run of this export will not replace what this one makes: {}",
               error.what());
}

}  // namespace

ExportLedger::ExportLedger(const std::string& directory, const Key& key, std::string_view source,
                           const Status& destination)
    : key_(key.derive("strewfs export ledger")) {
  try {
    make_directories(directory);
    load(fmt::format("{}/{:016x}", directory,
                     digest_of(identity_of(destination) + ' ' + std::string(source))));
  } catch (const Error& error) {
    warn_of_ledger(error);
  }
}

// Writes the ledger anew as well, which drops superseded notes and a torn last one.
void ExportLedger::load(const std::string& path) {
  const Descriptor old = open_file(path, O_RDONLY | O_CREAT);
  for (LedgerBytes bytes{}; read_fully(old.get(), bytes) == bytes.size();) {
    const auto record = std::bit_cast<LedgerRecord>(bytes);
    notes_[record.inode] = {record.stamp, record.version};
  }
  std::string kept;
  for (const auto& [inode, note] : notes_)
    kept += as_text(bytes_of({inode, note.stamp, note.version}));
  replace_file(path, as_bytes(kept));
  file_ = open_file(path, O_WRONLY | O_APPEND);
}

std::optional<ExportLedger::Status> ExportLedger::look_at(int directory, const std::string& name) {
  Status found{};
  const int result = statx(directory, name.c_str(), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
                           STATX_BASIC_STATS | STATX_BTIME, &found);
  if (result != 0 && errno != ENOENT) fail_errno("cannot look at it in the destination");
  return result == 0 ? std::optional(found) : std::nullopt;
}

std::uint64_t ExportLedger::digest_of(std::string_view facts) const {
  const Digest digest = hmac_sha256(key_.view(), as_bytes(facts));
  return std::bit_cast<std::array<std::uint64_t, 4>>(digest).front();
}

std::uint64_t ExportLedger::stamp_of(const Status& found) const {
  std::string facts =
      fmt::format("{} {} {} {}", identity_of(found), found.stx_mode, found.stx_uid, found.stx_gid);
  if (!S_ISDIR(found.stx_mode) || !has_birth(found)) {
    facts += fmt::format(" {} {} {}", found.stx_size, facts_of(found.stx_mtime),
                         facts_of(found.stx_ctime));
  }
  return digest_of(facts);
}

std::optional<std::uint64_t> ExportLedger::version_of(const Status& found) const {
  const auto note = notes_.find(found.stx_ino);
  if (note == notes_.end() || note->second.stamp != stamp_of(found)) return std::nullopt;
  return note->second.version;
}

void ExportLedger::note(int directory, const std::string& name, std::uint64_t version) {
  const std::optional<Status> found = look_at(directory, name);
  if (!file_ || !found || found->stx_nlink == 0) return;
  const std::uint64_t inode = found->stx_ino;
  const Note note{stamp_of(*found), version};
  // This run meets an inode again only if an earlier one gave it several names.
  if (const auto known = notes_.find(inode); known != notes_.end()) known->second = note;
  try {
    write_fully(file_.get(), bytes_of({inode, note.stamp, note.version}));
  } catch (const Error& error) {
    warn_of_ledger(error);
    file_ = Descriptor();
  }
}

}  // namespace strewfs

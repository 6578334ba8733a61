#include "meta/database.h"

#include "base/error.h"

namespace strewfs {
namespace {

// On a full disk, all of the cache may come to wait in memory, and what deletions change meanwhile.
constexpr std::uint64_t kMostFurtherWaitingBytes = 256 * kMiB;

constexpr const char* kSchema = R"(
  CREATE TABLE IF NOT EXISTS records (
    key BLOB PRIMARY KEY, value BLOB NOT NULL, ordering BLOB, target BLOB) WITHOUT ROWID;
  CREATE INDEX IF NOT EXISTS by_order ON records (ordering) WHERE ordering IS NOT NULL;
  CREATE INDEX IF NOT EXISTS by_target ON records (target) WHERE target IS NOT NULL;
)";

std::string column(sqlite3_stmt* statement, int index) {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement, index));
  return data == nullptr ? "" : std::string(data, sqlite3_column_bytes(statement, index));
}

std::optional<std::string_view> null_if_empty(std::string_view alias) {
  return alias.empty() ? std::nullopt : std::optional(alias);
}

}  // namespace

Database::Database(const std::string& path, const Key& key, std::uint64_t memory_bytes, Disk& disk)
    : pages_(disk, path, key, memory_bytes + kMostFurtherWaitingBytes), vfs_(pages_) {
  sqlite3* connection = nullptr;
  const int result = sqlite3_open_v2(
      "catalog", &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
      vfs_.name());
  connection_.reset(connection);
  expect(result);
  execute(
      fmt::format("PRAGMA page_size = {}; PRAGMA cache_size = -{}; PRAGMA locking_mode = EXCLUSIVE;"
                  "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;"
                  "PRAGMA secure_delete = OFF; BEGIN; {}",
                  PageFile::kPageSize, memory_bytes / kKiB, kSchema));

  get_ = prepare("SELECT key, value FROM records WHERE key = ?");
  put_ = prepare("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)");
  erase_ = prepare("DELETE FROM records WHERE key = ?");
  last_ = prepare("SELECT key, value FROM records WHERE key >= ? AND key < ? ORDER BY key DESC");
  // To compare a key with an upper bound, SQLite would load the whole record.
  keys_ = prepare("SELECT key FROM records WHERE key >= ? ORDER BY key");
  with_target_ = prepare(
      "SELECT key, value FROM records INDEXED BY by_target WHERE target = ? AND key > ? ORDER BY "
      "key");
  const std::array columns = {"key", "ordering"};
  for (std::size_t i = 0; i < scans_.size(); ++i) {
    scans_[i] = prepare(
        fmt::format("SELECT key, value FROM records WHERE {0} >= ? AND {0} < ? ORDER BY {0}",
                    columns[i])
            .c_str());
  }
}

void Database::check() const {
  if (failure_.empty()) return;
  fail(Fault::kFailed,
       "the local catalog failed ({}); all that was closed or synced is safe: check the disk of "
       "the state directory, and mount again",
       failure_);
}

void Database::expect(int result) {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  failure_ = vfs_.last_failure().empty() ? sqlite3_errstr(result) : vfs_.last_failure();
  check();
}

void Database::execute(const std::string& sql) {
  check();
  expect(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

Database::Statement Database::prepare(const char* sql) {
  sqlite3_stmt* statement = nullptr;
  expect(sqlite3_prepare_v3(connection_.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &statement,
                            nullptr));
  return Statement(statement);
}

std::vector<Record> Database::run(const Statement& statement,
                                  std::initializer_list<std::optional<std::string_view>> arguments,
                                  std::size_t limit) {
  check();
  const Handle<sqlite3_stmt, sqlite3_reset> active(statement.get());
  int index = 0;
  for (const auto& argument : arguments) {
    ++index;
    expect(argument
               ? sqlite3_bind_blob64(active.get(), index, argument->empty() ? "" : argument->data(),
                                     argument->size(), SQLITE_STATIC)
               : sqlite3_bind_null(active.get(), index));
  }
  std::vector<Record> records;
  while (records.size() < limit) {
    const int result = sqlite3_step(active.get());
    expect(result);
    if (result != SQLITE_ROW) break;
    records.push_back({column(active.get(), 0), column(active.get(), 1)});
  }
  // Whoever finds one record is likely to change it next, and then asks for it by its key.
  if (records.size() == 1) recent_.note(records.front().key, records.front().value);
  return records;
}

PageFile::Checkpoint Database::begin_checkpoint(const std::string& note) {
  pages_.write_waiting();  // or the cache would only move into the pages that wait
  execute("COMMIT; BEGIN");
  return pages_.begin_checkpoint(note);
}

std::optional<std::string> Database::get(std::string_view key) {
  check();
  if (const Record* known = recent_.find(key)) return known->value;
  std::vector<Record> found = run(get_, {key});
  if (!found.empty()) return std::move(found.front().value);
  recent_.note(key, std::nullopt);
  return std::nullopt;
}

void Database::put(std::string_view key, std::string_view value, const Aliases& aliases) {
  run(put_, {key, value, null_if_empty(aliases.order), null_if_empty(aliases.target)});
  recent_.note(key, value);
}

void Database::erase(std::string_view key) {
  run(erase_, {key});
  recent_.note(key, std::nullopt);
}

void Database::clear() {
  recent_.clear();
  execute("DELETE FROM records");
}

std::vector<Record> Database::scan(By by, std::string_view from, std::string_view to,
                                   std::size_t limit) {
  return run(scans_.at(static_cast<std::size_t>(by)), {from, to}, limit);
}

std::vector<Record> Database::with_target(std::string_view target, std::string_view after,
                                          std::size_t limit) {
  return run(with_target_, {target, after}, limit);
}

std::vector<std::string> Database::keys(std::string_view prefix) {
  check();
  const Handle<sqlite3_stmt, sqlite3_reset> active(keys_.get());
  expect(sqlite3_bind_blob64(active.get(), 1, prefix.data(), prefix.size(), SQLITE_STATIC));
  std::vector<std::string> found;
  while (true) {
    const int result = sqlite3_step(active.get());
    expect(result);
    if (result != SQLITE_ROW) return found;
    std::string key = column(active.get(), 0);
    if (!key.starts_with(prefix)) return found;
    found.push_back(std::move(key));
  }
}

std::optional<Record> Database::last(std::string_view from, std::string_view to) {
  std::vector<Record> found = run(last_, {from, to});
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

}  // namespace strewfs

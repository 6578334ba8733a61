#include "meta/database.h"

#include "base/error.h"
#include "meta/repeats.h"

namespace strewfs {
namespace {

// On a full disk, all of the cache may come to wait in memory, and what deletions change meanwhile.
constexpr std::uint64_t kMostFurtherWaitingBytes = 256 * kMiB;

// Values are folded (repeats.h). The flags take no room, and spare most records the functions.
constexpr const char* kSchema = R"(
  CREATE TABLE IF NOT EXISTS folded (
    key BLOB PRIMARY KEY, value BLOB NOT NULL, has_order, has_target) WITHOUT ROWID;
  CREATE INDEX IF NOT EXISTS orders ON folded (order_of(key, value)) WHERE has_order;
  CREATE INDEX IF NOT EXISTS targets ON folded (target_of(key, value)) WHERE has_target;
)";

std::string_view column(sqlite3_stmt* statement, int index) {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement, index));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement, index))};
}

std::string_view blob_of(sqlite3_value* value) {
  const auto* data = static_cast<const char*>(sqlite3_value_blob(value));
  return {data, static_cast<std::size_t>(sqlite3_value_bytes(value))};
}

}  // namespace

bool Database::AliasFunction::has_alias(std::string_view key, std::string_view value,
                                        std::string_view folded) {
  std::string alias = rule != nullptr ? rule(key, value) : "";
  if (alias.empty()) return false;
  last_key.clear();  // it comes last, so that a failed allocation leaves nothing to be found
  last_alias = std::move(alias);
  last_folded = folded;
  last_key = key;
  return true;
}

// Exceptions must not pass through SQLite.
void Database::AliasFunction::call(sqlite3_context* context, int /*count*/,
                                   sqlite3_value** arguments) {
  auto& self = *static_cast<AliasFunction*>(sqlite3_user_data(context));
  const std::string_view key = blob_of(arguments[0]);
  const std::string_view folded = blob_of(arguments[1]);
  try {
    if (key != self.last_key || folded != self.last_folded) {
      if (!self.has_alias(key, unfold_repeats(folded), folded)) return;  // which gives NULL
    }
    sqlite3_result_blob64(context, self.last_alias.data(), self.last_alias.size(),
                          SQLITE_TRANSIENT);
  } catch (const std::exception& failure) {
    sqlite3_result_error(context, failure.what(), -1);
  }
}

Database::Database(const std::string& path, const Key& key, std::uint64_t memory_bytes, Disk& disk,
                   Aliases aliases)
    : order_{aliases.order},
      target_{aliases.target},
      pages_(disk, path, key, memory_bytes + kMostFurtherWaitingBytes),
      vfs_(pages_) {
  sqlite3* connection = nullptr;
  const int result = sqlite3_open_v2(
      "catalog", &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
      vfs_.name());
  connection_.reset(connection);
  expect(result);
  define_function("order_of", order_);
  define_function("target_of", target_);
  execute(
      fmt::format("PRAGMA page_size = {}; PRAGMA cache_size = -{}; PRAGMA locking_mode = EXCLUSIVE;"
                  "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;"
                  "PRAGMA secure_delete = OFF; BEGIN; {}",
                  PageFile::kPageSize, memory_bytes / kKiB, kSchema));

  get_ = prepare("SELECT key, value FROM folded WHERE key = ?");
  for (const int has_order : {0, 1}) {
    for (const int has_target : {0, 1}) {
      puts_[has_order][has_target] = prepare(
          fmt::format("INSERT OR REPLACE INTO folded VALUES (?, ?, {}, {})", has_order, has_target)
              .c_str());
    }
  }
  erase_ = prepare("DELETE FROM folded WHERE key = ?");
  last_ = prepare("SELECT key, value FROM folded WHERE key >= ? AND key < ? ORDER BY key DESC");
  // To compare a key with an upper bound, SQLite would load the whole record.
  keys_ = prepare("SELECT key FROM folded WHERE key >= ? ORDER BY key");
  with_target_ = prepare(
      "SELECT key, value FROM folded INDEXED BY targets "
      "WHERE has_target AND target_of(key, value) = ? AND key > ? ORDER BY key");
  scans_ = {prepare("SELECT key, value FROM folded WHERE key >= ? AND key < ? ORDER BY key"),
            prepare("SELECT key, value FROM folded INDEXED BY orders WHERE has_order AND "
                    "order_of(key, value) >= ? AND order_of(key, value) < ? "
                    "ORDER BY order_of(key, value)")};
  convert_release1_table();
}

void Database::define_function(const char* name, AliasFunction& function) {
  expect(sqlite3_create_function(connection_.get(), name, 2,
                                 SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, &function,
                                 AliasFunction::call, nullptr, nullptr));
}

// The catalog beside a spool of release 1 has its records in another table, as they are.
void Database::convert_release1_table() {
  if (!step(prepare("SELECT 1 FROM sqlite_master WHERE name = 'records'"))) return;
  for (const Statement rows = prepare("SELECT key, value FROM records"); step(rows);) {
    put(std::string(column(rows.get(), 0)), std::string(column(rows.get(), 1)));
  }
  execute("DROP TABLE records");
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

// True if there is a row.
bool Database::step(const Statement& statement) {
  const int result = sqlite3_step(statement.get());
  expect(result);
  return result == SQLITE_ROW;
}

std::vector<Record> Database::run(const Statement& statement,
                                  std::initializer_list<std::string_view> arguments,
                                  std::size_t limit) {
  check();
  const Handle<sqlite3_stmt, sqlite3_reset> active(statement.get());
  int index = 0;
  for (const auto& argument : arguments) {
    ++index;
    expect(sqlite3_bind_blob64(active.get(), index, argument.empty() ? "" : argument.data(),
                               argument.size(), SQLITE_STATIC));
  }
  std::vector<Record> records;
  while (records.size() < limit && step(statement)) {
    records.push_back(
        {std::string(column(active.get(), 0)), unfold_repeats(column(active.get(), 1))});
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

void Database::put(std::string_view key, std::string_view value) {
  const std::string folded = fold_repeats(value);
  run(puts_[order_.has_alias(key, value, folded)][target_.has_alias(key, value, folded)],
      {key, folded});
  recent_.note(key, value);
}

void Database::erase(std::string_view key) {
  run(erase_, {key});
  recent_.note(key, std::nullopt);
}

void Database::clear() {
  recent_.clear();
  execute("DELETE FROM folded");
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
  while (step(keys_) && column(active.get(), 0).starts_with(prefix)) {
    found.emplace_back(column(active.get(), 0));
  }
  return found;
}

std::optional<Record> Database::last(std::string_view from, std::string_view to) {
  std::vector<Record> found = run(last_, {from, to});
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

}  // namespace strewfs

#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/handle.h"
#include "meta/page_vfs.h"
#include "meta/record.h"
#include "meta/record_cache.h"

namespace strewfs {

// Records in SQLite, in one transaction from each checkpoint to the next. Each is found by
// its key, and by up to two aliases. After one failure every call throws.
class Database {
 public:
  // Gives a record's alias, or nothing for none. Only the indexes store aliases, so a rule must
  // give the same for as long as the file lasts.
  using AliasRule = std::string (*)(std::string_view key, std::string_view value);
  struct Aliases {
    AliasRule order;  // null if no record has one
    AliasRule target;
  };
  enum class By : std::uint8_t { kKey, kOrder };

  Database(const std::string& path, const Key& key, std::uint64_t memory_bytes,
           Disk& disk = local_disk(), Aliases aliases = {});

  const std::string& note() const { return pages_.note(); }
  // As the methods of PageFile.
  PageFile::Checkpoint begin_checkpoint(const std::string& note);
  void end_checkpoint() { pages_.end_checkpoint(); }
  void write_waiting_pages() { pages_.write_waiting(); }
  void check() const;

  std::optional<std::string> get(std::string_view key);
  void put(std::string_view key, std::string_view value);
  void erase(std::string_view key);
  void clear();
  // Those in [from, to), in that order.
  std::vector<Record> scan(By by, std::string_view from, std::string_view to, std::size_t limit);
  // Those with that target and a key above `after`, in key order.
  std::vector<Record> with_target(std::string_view target, std::string_view after,
                                  std::size_t limit);
  // Those that start with `prefix`, in order. No value is loaded.
  std::vector<std::string> keys(std::string_view prefix);
  // The one with the last key in [from, to).
  std::optional<Record> last(std::string_view from, std::string_view to);

 private:
  using Statement = Handle<sqlite3_stmt, sqlite3_finalize>;

  // One index's function. SQLite asks it for the alias that `put` has just worked out, so it keeps
  // that.
  struct AliasFunction {
    AliasRule rule;
    std::string last_key;
    std::string last_folded;
    std::string last_alias;

    bool has_alias(std::string_view key, std::string_view value, std::string_view folded);
    static void call(sqlite3_context* context, int count, sqlite3_value** arguments);
  };

  void define_function(const char* name, AliasFunction& function);
  void convert_release1_table();
  void expect(int result);
  void execute(const std::string& sql);
  Statement prepare(const char* sql);
  bool step(const Statement& statement);
  std::vector<Record> run(const Statement& statement,
                          std::initializer_list<std::string_view> arguments, std::size_t limit = 1);

  AliasFunction order_, target_;
  PageFile pages_;
  PageVfs vfs_;
  Handle<sqlite3, sqlite3_close> connection_;
  Statement get_, erase_, last_, keys_, with_target_;
  std::array<Statement, 2> scans_;
  std::array<std::array<Statement, 2>, 2> puts_;  // by whether it has an order, and a target
  RecordCache recent_;
  std::string failure_;
};

}  // namespace strewfs

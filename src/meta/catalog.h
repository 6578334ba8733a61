#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "crypto/key.h"
#include "meta/branch.h"
#include "meta/record.h"
#include "meta/schema.h"

namespace strewfs {

class Database;

// The volume's tables, in an encrypted SQLite file that is only a cache of the log. Its branch
// holds what has changed since the last commit. Not thread-safe.
//
// Once the file has failed (a full or damaged disk), every later call throws, so half an operation
// is never committed.
class Catalog {
 public:
  static constexpr std::size_t kAll = SIZE_MAX;

  // Takes over the file at `path` if it was closed cleanly under this key and is whole, and else
  // starts empty. With an empty `path` it lives in a nameless temporary file.
  Catalog(const std::string& path, const Key& key, std::uint64_t memory_bytes);
  ~Catalog();

  // What `close` was given for the file that was taken over; empty if it started empty.
  const std::string& position() const;
  // Makes the file good for the next start, as the state at `position`. The last call.
  void close(const std::string& position);

  // An empty, temporary catalog.
  std::unique_ptr<Catalog> make_scratch() const;
  // An empty catalog; and a way to put it in this one's place, on the disk too, once it is filled.
  std::unique_ptr<Catalog> make_replacement() const;
  void swap(Catalog& replacement);

  // Records of any table.

  // Takes in what is committed already. Fastest in key order.
  void load(const Record& record);
  void clear();
  // Changes a record, as a change to be committed.
  void apply(const Record& record);
  std::optional<std::string> get(std::string_view key);
  // In key order: those that start with `prefix`, from the key `from` on.
  std::vector<Record> scan(std::string_view prefix, std::string_view from, std::size_t limit);

  // While one of these lives, changes are a job's: see Branch.
  class JobScope {
   public:
    explicit JobScope(Catalog& catalog) : catalog_(catalog) { ++catalog.job_scopes_; }
    JobScope(const JobScope&) = delete;
    JobScope& operator=(const JobScope&) = delete;
    ~JobScope() { --catalog_.job_scopes_; }

   private:
    Catalog& catalog_;
  };

  // Change and cut it only through the catalog.
  Branch& branch() { return branch_; }
  void cut();
  // All that the branch holds, in a state that is whole.
  Changes all_changes();
  // Empties the branch at once, for a catalog that has no committer.
  Changes take_changes();

  std::optional<std::string> setting(std::string_view name);
  void put_setting(std::string_view name, std::string_view value);
  const Counters& counters();
  // New inode numbers and positions are higher than this. By itself it changes no record.
  void skip_numbers_to(std::uint64_t number) { skipped_to_ = number; }

  // Inodes.

  std::optional<Inode> inode(InodeId id);
  // The first one is the root. Numbers are never used again.
  InodeId add_inode(const Inode& inode);
  void put_inode(InodeId id, const Inode& inode);
  // With its extents and attributes.
  void erase_inode(InodeId id);
  std::vector<InodeId> inodes_without_links();

  // Directory entries.

  std::optional<Entry> entry(InodeId parent, std::string_view name);
  // A position after all others.
  std::uint64_t next_position();
  void put_entry(const Entry& entry);
  void erase_entry(InodeId parent, std::string_view name);
  // By position.
  std::vector<Entry> entries(InodeId parent, std::uint64_t after_position, std::size_t limit);
  // Those that name `id`.
  std::vector<Entry> entries_of(InodeId id, std::size_t limit = kAll);
  // One of them; for a directory, the only one.
  std::optional<Entry> entry_of(InodeId id);
  // "/a/b" by those entries; nothing for a deleted file.
  std::optional<std::string> path_of(InodeId id);

  // Extents. Those of one file never overlap; the caller keeps Inode::mapped_bytes.

  // Those that overlap `range`, whole and in order.
  std::vector<Extent> extents(InodeId id, Range range, std::size_t limit = kAll);
  // Makes `range` a hole. Returns how many bytes were mapped there.
  std::uint64_t unmap(InodeId id, Range range);
  // Unmaps its range first, and returns what `unmap` would. Joins the extent before it if it
  // continues that in the stripe as well.
  std::uint64_t map(const Extent& extent);
  // Gives all extents of one file to another, which must have none.
  void move_extents(InodeId from, InodeId to);
  // Those that lie in a stripe, by inode and offset.
  std::vector<Extent> extents_in(StripeNumber stripe, std::size_t limit = kAll);

  // Extended attributes.

  std::optional<std::string> xattr(InodeId id, std::string_view name);
  std::vector<std::string> xattr_names(InodeId id);
  void put_xattr(InodeId id, std::string_view name, std::string_view value);
  void erase_xattr(InodeId id, std::string_view name);

  // Stripes.

  std::optional<StripeRecord> stripe(StripeNumber number);
  void put_stripe(StripeNumber number, const StripeRecord& record);
  // Whether an extent lies in it, now or in a state that is committed or may yet be.
  bool is_stripe_in_use(StripeNumber number);
  // With its chunks.
  void erase_stripe(StripeNumber number);
  // The written bytes in all stripes, live or dead.
  std::uint64_t stripe_bytes();

  // The dedup index: where a chunk is, as an extent of no file. It keeps no stripe alive.

  std::optional<Extent> chunk(ByteView fingerprint);
  void put_chunk(ByteView fingerprint, const Extent& place);
  // Takes a stripe's chunks out of the index, and returns them.
  std::vector<std::pair<Bytes, Extent>> erase_chunks_in(StripeNumber stripe);

 private:
  void change(std::string key, std::optional<std::string> value);
  void write(std::string_view key, const std::optional<std::string>& value);
  void write_changed_inodes();
  void put_counters();
  void forget_sums(Table table);
  Counters& changed_counters();
  std::uint64_t next_number();
  void put_extent(const Extent& extent);
  std::uint64_t cut_out(const std::vector<Extent>& extents, Range range);

  std::string path_;
  Key key_;
  std::uint64_t memory_bytes_;
  std::unique_ptr<Database> database_;
  // Inodes change many times in a row, so the open ones reach the database only when it must know.
  Branch branch_;
  int job_scopes_ = 0;
  std::optional<Counters> counters_;
  bool counters_changed_ = false;
  std::uint64_t skipped_to_ = 0;
  std::optional<std::uint64_t> stripe_bytes_;
};

}  // namespace strewfs

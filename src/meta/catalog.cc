// The catalog's records and changes, whatever their table.

#include "meta/catalog.h"

#include <sys/stat.h>

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/wire.h"
#include "meta/database.h"

namespace strewfs {
namespace {

// The backlog is written and read in order, so it needs little cache.
constexpr std::uint64_t kBacklogPart = 16;
constexpr std::size_t kMaxTouchedStripes = 65536;
constexpr std::uint64_t kSpareNumbers = std::uint64_t{1} << 20;
constexpr std::uint64_t kNumbersEnd = std::uint64_t{1} << 63;

Range numbers_above(Range numbers, std::uint64_t last) {
  const std::uint64_t first = std::max(numbers.offset, last + 1);
  return {first, numbers.end() - first};
}

// Each alias starts with the table, so that tables do not mix.
std::string order_alias_of(std::string_view key, std::string_view value) {
  if (table_of(key) != Table::kEntry) return "";
  return make_key(Table::kEntry, key_number(key, 0), from_wire<Entry>(value).position);
}

std::string target_alias_of(std::string_view key, std::string_view value) {
  const Table table = table_of(key);
  if (table == Table::kEntry) return make_key(table, from_wire<Entry>(value).inode);
  if (table == Table::kExtent || table == Table::kChunk)
    return make_key(table, from_wire<Extent>(value).stripe);
  if (table == Table::kInode) {
    const auto inode = from_wire<Inode>(value);
    if (inode.links == 0 || inode.has_leftovers) return make_key(table);
    if (S_ISDIR(inode.mode) && !inode.policy.empty()) return make_key(table, "policy");
  }
  return "";
}

bool has_inodes(std::string_view from, std::string_view to) {
  return from < make_key(Table::kEntry) && to > make_key(Table::kInode);
}

}  // namespace

Catalog::Catalog(const std::string& path, const Key& key, std::uint64_t memory_bytes, Disk& disk)
    : path_(path),
      key_(key),
      memory_bytes_(memory_bytes),
      disk_(disk),
      database_(std::make_unique<Database>(path, key, memory_bytes, disk,
                                           Database::Aliases{order_alias_of, target_alias_of})) {}

Catalog::~Catalog() = default;

const std::string& Catalog::position() const {
  return database_->note();
}

PageFile::Checkpoint Catalog::begin_checkpoint(const std::string& position) {
  require(branch_.empty());
  return database_->begin_checkpoint(position);
}

void Catalog::end_checkpoint() {
  database_->end_checkpoint();
}

void Catalog::require_working_disk() {
  try {
    database_->write_waiting_pages();
    if (Backlog* backlog = branch_.backlog()) backlog->write_waiting_pages();
  } catch (const Error& error) {
    fail(error.fault(), "{}; changes are refused until the disk of the state directory takes them",
         error.what());
  }
}

void Catalog::write_behind() {
  database_->write_behind();
}

std::unique_ptr<Catalog> Catalog::make_scratch() const {
  return std::make_unique<Catalog>("", key_, memory_bytes_);
}

std::unique_ptr<Catalog> Catalog::make_replacement() const {
  if (path_.empty()) return make_scratch();
  const std::string path = path_ + ".next";
  disk_.remove(path);
  return std::make_unique<Catalog>(path, key_, memory_bytes_, disk_);
}

void Catalog::change_places(Catalog& replacement) {
  require(branch_.empty() && replacement.branch_.empty());
  if (!path_.empty()) disk_.rename(replacement.path_, path_);
  database_.swap(replacement.database_);
  ++change_count_;
  counters_.swap(replacement.counters_);
  stripe_bytes_.swap(replacement.stripe_bytes_);
}

void Catalog::write(std::string_view key, const std::optional<std::string>& value) const {
  if (value) {
    database_->put(key, *value);
  } else {
    database_->erase(key);
  }
}

std::shared_ptr<const std::set<StripeNumber>> Catalog::watch_stripes() {
  auto watched = std::make_shared<std::set<StripeNumber>>();
  watched_ = watched;
  return watched;
}

void Catalog::note_touched(std::string_view key, const std::optional<std::string>& value) {
  const Table table = table_of(key);
  if (table != Table::kStripe && (table != Table::kExtent || !value)) return;
  const StripeNumber stripe =
      table == Table::kStripe ? StripeNumber{key_number(key, 0)} : from_wire<Extent>(*value).stripe;
  if (const auto watched = watched_.lock()) watched->insert(stripe);
  if (!touched_) return;
  touched_->insert(stripe);
  if (touched_->size() > kMaxTouchedStripes) touched_.reset();
}

void Catalog::change(std::string key, std::optional<std::string> value, KeyIs key_is) {
  database_->check();
  ++change_count_;
  note_touched(key, value);
  if (job_scopes_ > 0 && !branch_.is_entangled(key)) {
    std::optional<std::string> before = database_->get(key);
    note_touched(key, before);
    write(key, value);
    branch_.add_by_job(std::move(key), {std::move(before), std::move(value)});
    return;
  }
  std::optional<std::string> before;
  if (key_is == KeyIs::kAny && branch_.open().find(key) == nullptr) before = database_->get(key);
  note_touched(key, before);
  if (table_of(key) != Table::kInode) write(key, value);
  branch_.add_open(std::move(key), {std::move(before), std::move(value)});
}

void Catalog::write_changed_inodes() const {
  const Transaction::Records& open = branch_.open().records();
  for (auto change = open.lower_bound(make_key(Table::kInode));
       change != open.end() && table_of(change->first) == Table::kInode; ++change) {
    write(change->first, change->second.after);
  }
}

void Catalog::forget_sums(Table table) {
  if (table == Table::kCounters) counters_.reset();
  if (table == Table::kStripe) stripe_bytes_.reset();
}

void Catalog::load(const Record& record) {
  ++change_count_;
  write(record.key, record.value);
  forget_sums(table_of(record.key));
  if (numbers_.size == 0 || !record.value || table_of(record.key) != Table::kEntry) return;
  // An earlier mount may have drawn from the same block, for a commit that has landed late.
  const std::uint64_t position = to_entry(record).position;
  if (position < numbers_.end()) numbers_ = numbers_above(numbers_, position);
}

void Catalog::clear() {
  require(branch_.empty());
  database_->clear();
  counters_.reset();
  stripe_bytes_.reset();
}

void Catalog::apply(const Record& record) {
  change(record.key, record.value);
  forget_sums(table_of(record.key));
}

std::optional<std::string> Catalog::get(std::string_view key) const {
  database_->check();
  if (table_of(key) == Table::kInode) {
    if (const auto* change = branch_.open().find(key)) return change->after;
  }
  return database_->get(key);
}

std::vector<Record> Catalog::scan_range(std::string_view from, std::string_view to,
                                        std::size_t limit) const {
  if (has_inodes(from, to)) write_changed_inodes();
  return database_->scan(Database::By::kKey, from, to, limit);
}

std::optional<Record> Catalog::last(std::string_view from, std::string_view to) const {
  if (has_inodes(from, to)) write_changed_inodes();
  return database_->last(from, to);
}

void Catalog::put_counters() {
  database_->check();
  if (!std::exchange(counters_changed_, false)) return;
  const std::string key = make_key(Table::kCounters);
  if (const std::string value = to_wire(counters()); value != get(key)) change(key, value);
}

void Catalog::cut() {
  put_counters();
  write_changed_inodes();
  branch_.cut();
}

void Catalog::drop_branch(const Changes& records) {
  branch_.restart();
  counters_changed_ = false;
  counters_.reset();
  for (const auto& [key, value] : records) load({key, value});
}

std::uint64_t Catalog::end_entry() {
  put_counters();
  return branch_.end_entry();
}

void Catalog::make_backlog() {
  if (branch_.backlog() != nullptr) return;
  const std::string path = path_.empty() ? "" : path_ + ".backlog";
  branch_.set_backlog(std::make_unique<Backlog>(path, key_, memory_bytes_ / kBacklogPart, disk_));
  if (!path.empty()) disk_.remove(path);  // the journal has all that it holds
}

void Catalog::end_batch() {
  make_backlog();
  end_entry();
  write_changed_inodes();
  branch_.end_batch();
}

Changes Catalog::take_changes() {
  cut();
  branch_.promote();
  branch_.send();
  return branch_.acknowledge();
}

void Catalog::put_setting(std::string_view name, std::string_view value) {
  change(make_key(Table::kSetting, name), std::string(value));
}

Counters Catalog::counters() const {
  if (!counters_) counters_ = CatalogView::counters();
  return *counters_;
}

void Catalog::use_numbers(Range numbers, std::uint64_t spare) {
  numbers_ = numbers;
  spare_numbers_ = spare;
  const std::uint64_t last = counters().last_number;
  if (last < numbers.end()) numbers_ = numbers_above(numbers, last);
  skip_numbers_of(*this);
}

void Catalog::skip_numbers_of(const CatalogView& other) {
  const std::optional<Record> highest =
      other.last(make_key(Table::kInode, numbers_.offset), make_key(Table::kInode, numbers_.end()));
  if (highest) numbers_ = numbers_above(numbers_, key_number(highest->key, 0));
}

std::uint64_t Catalog::next_number() {
  while (numbers_.size == 0) {
    const std::uint64_t first = std::max(numbers_.end(), counters().last_number + 1);
    numbers_ = spare_numbers_ ? Range{std::max(first, *spare_numbers_), kSpareNumbers}
                              : Range{first, kNumbersEnd - first};
    skip_numbers_of(*this);
  }
  --numbers_.size;
  return changed_counters().last_number = numbers_.offset++;
}

Counters& Catalog::changed_counters() {
  counters_changed_ = true;
  return counters_.emplace(counters());
}

}  // namespace strewfs

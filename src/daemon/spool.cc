#include "daemon/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "daemon/salvage.h"
#include "jobs/condemned.h"
#include "jobs/history/snapshots.h"
#include "jobs/members/binding.h"
#include "log/head.h"
#include "log/runs.h"
#include "log/segment.h"

namespace strewfs {
namespace {

// Committed with the spool's changes, so that a spool is never laid over its own result.
constexpr std::string_view kSpoolSetting = "spool";
constexpr std::string_view kStampSetting = "stamp";
constexpr std::size_t kLengthDigits = 12;
constexpr std::size_t kScanBatch = 1024;
constexpr const char* kSpoolName = "spool";
constexpr const char* kUnsent = "spool.unsent-";
constexpr const char* kCatalog = ".catalog";

// A spool is a header, any number of stripes and records, and an end.
enum class Kind : std::uint8_t { kHeader, kStripe, kRecords, kEnd };

struct Header {
  std::array<std::uint8_t, 16> id{};
  std::vector<CommitId> bases;
  // The commit with this stamp is a base too. Release 1 left it out.
  std::string stamp;

  bool fits(const Commit& head, Catalog& catalog) const {
    return std::ranges::count(bases, head.last_change) > 0 ||
           (!stamp.empty() && catalog.setting(kStampSetting) == stamp);
  }
};

Header parse_header(std::string_view frame) {
  Header header;
  WireReader wire(frame);
  wire(header.id, header.bases);
  if (!wire.rest().empty()) wire(header.stamp);
  return header;
}

struct SpooledStripe {
  StripeNumber number{};
  std::string policy;
  StripeSpec spec;
  std::vector<std::uint32_t> row_sizes;
  std::string_view bytes;

  static void fields(auto& self, auto& wire) {
    wire(self.number, self.policy, self.spec, self.row_sizes, self.bytes);
  }
};

// Each frame is its length in decimal digits, then an envelope that is bound to its place.
std::string frame_label(std::uint64_t index) {
  return fmt::format("spool 1 frame {}", index);
}

void read_frames(const std::string& path, const Key& key,
                 const std::function<void(Kind, std::string_view)>& take,
                 std::uint64_t limit = UINT64_MAX) {
  const Descriptor file = open_file(path, O_RDONLY);
  const auto file_size = static_cast<std::uint64_t>(lseek(file.get(), 0, SEEK_END));
  for (std::uint64_t index = 0, offset = 0; index < limit; ++index) {
    std::array<std::uint8_t, kLengthDigits> digits{};
    offset += read_fully_at(file.get(), offset, digits);
    std::uint64_t length = 0;
    std::from_chars(as_text(digits).begin(), as_text(digits).end(), length);
    Bytes envelope(std::min(length, file_size - offset));
    offset += read_fully_at(file.get(), offset, envelope);
    const auto plain = open_envelope(key, frame_label(index), as_text(envelope));
    if (!plain) fail(Fault::kCorrupt, "it is damaged, or another volume's");
    const auto kind = from_wire<Kind>(*plain);
    if (kind == Kind::kEnd) return;
    take(kind, std::string_view(*plain).substr(1));
  }
}

Header read_header(const std::string& path, const Key& key, std::uint64_t frames_to_check = 1) {
  Header header;
  const auto take = [&](Kind kind, std::string_view content) {
    if (kind == Kind::kHeader) header = parse_header(content);
  };
  read_frames(path, key, take, frames_to_check);
  return header;
}

Changes read_changes(const std::string& path, const Key& key) {
  Changes changes;
  read_frames(path, key, [&](Kind kind, std::string_view content) {
    while (kind == Kind::kRecords && !content.empty()) {
      Record record = take_record(content);
      changes[std::move(record.key)] = std::move(record.value);
    }
  });
  return changes;
}

std::string directory_of(const std::string& path) {
  return std::filesystem::path(path).parent_path();
}

bool is_empty_file(const std::string& path) {
  std::error_code missing;
  return std::filesystem::file_size(path, missing) == 0;
}

// People and their scripts may delete a state directory that has no file named "spool". So an empty
// one stands in while all spools are set aside.
void update_stand_in(const std::string& directory) {
  const std::string path = fmt::format("{}/{}", directory, kSpoolName);
  if (!spools_in(directory).empty()) {
    const Descriptor made(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  } else if (is_empty_file(path)) {
    unlink(path.c_str());
  }
}

void remove_spool(const std::string& path) {
  unlink((path + kCatalog).c_str());
  unlink(path.c_str());
  update_stand_in(directory_of(path));
}

void move_spool(const std::string& from, const std::string& to) {
  if (from == to) return;
  if (rename(from.c_str(), to.c_str()) != 0) fail_errno("cannot move " + from);
  rename((from + kCatalog).c_str(), (to + kCatalog).c_str());  // a spool can do without
  for (const std::string* path : {&to, &from}) update_stand_in(directory_of(*path));
}

void add_stored_stripe(Changes& changes, const UnlistedStripe& stripe) {
  if (const std::optional<Stripe> stored = stripe.pending->stored()) {
    changes[make_key(Table::kStripe, stripe.number)] =
        to_wire(StripeRecord{*stored, stripe.policy, stripe.pending->spec().coding});
  }
}

UnlistedStripe start_upload(std::string_view frame, const Membership& membership,
                            Uploader& uploader) {
  auto spooled = from_wire<SpooledStripe>(frame);
  spooled.spec.members = follow_successors(spooled.spec.members, membership);
  const auto pending = uploader.open(spooled.spec, spooled.bytes.size());
  ByteView rest = as_bytes(spooled.bytes);
  for (const std::uint32_t size : spooled.row_sizes) {
    pending->append(rest.first(size));
    rest = rest.subspan(size);
  }
  pending->append(rest);
  uploader.seal(pending);
  return {spooled.number, spooled.policy, pending};
}

// No job was told that what it left in a spool is committed, and each can do it again. So of the
// volume's own tables only the new stripes are taken, which the files need.
void lay_over(Catalog& catalog, const Record& record) {
  const Table table = table_of(record.key);
  if (is_tree_key(record.key) || table == Table::kChunk) {
    catalog.apply(record);
  } else if (table == Table::kStripe && record.value && !catalog.get(record.key)) {
    const Catalog::JobScope ahead_of_user(catalog);
    catalog.apply(record);
  }
}

// Nothing unless it is whole, and that spool's own.
std::unique_ptr<Catalog> open_kept_catalog(const std::string& path, const Header& header,
                                           const Key& key, std::uint64_t memory_bytes) {
  if (access((path + kCatalog).c_str(), R_OK) != 0) return nullptr;
  // A catalog file is spoiled by being opened, until it is closed.
  const std::string copy = path + kCatalog + ".copy";
  std::error_code failure;
  std::filesystem::copy_file(path + kCatalog, copy,
                             std::filesystem::copy_options::overwrite_existing, failure);
  auto catalog = failure ? nullptr : std::make_unique<Catalog>(copy, key, memory_bytes);
  unlink(copy.c_str());
  // A disk that is full for now is no reason to make do with less.
  if (failure && failure != std::errc::io_error) {
    fail(Fault::kFailed, "cannot copy {}{}: {}", path, kCatalog, failure.message());
  }
  if (!catalog || catalog->position() != as_text(header.id)) return nullptr;
  return catalog;
}

std::unique_ptr<Catalog> load_commit(Replicas& replicas, const Commit& commit, const Key& key,
                                     std::uint64_t memory_bytes) {
  auto catalog = std::make_unique<Catalog>("", key, memory_bytes);
  read_catalog(replicas, commit, [&](const Record& record) { catalog->load(record); });
  return catalog;
}

// The state that the spool at `path` was made to, or made; nothing if that is gone.
std::unique_ptr<Catalog> open_base(const std::string& path, const Key& key, Replicas& replicas,
                                   const Config& config) {
  const Header header = read_header(path, key);
  const std::uint64_t memory_bytes = config.memory_bytes / 16;
  if (auto kept = open_kept_catalog(path, header, key, memory_bytes)) return kept;
  for (const CommitId base : header.bases) {
    try {
      if (const std::optional<Commit> commit = fetch_commit(replicas, base, {})) {
        return load_commit(replicas, *commit, key, memory_bytes);
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
    }
  }
  return nullptr;
}

void feed_records(Catalog& catalog, const RecordSink& sink) {
  for (std::string from;;) {
    const std::vector<Record> batch = catalog.scan("", from, kScanBatch);
    if (batch.empty()) return;
    for (const Record& record : batch) sink(record);
    from = batch.back().key + '\0';
  }
}

}  // namespace

Spool::Spool(std::string path, const Key& key, Random& random)
    : path_(std::move(path)), key_(key), random_(random) {}

bool Spool::is_stored_by(const Changes& changes) const {
  const auto mark = changes.find(make_key(Table::kSetting, kSpoolSetting));
  return mark != changes.end() && mark->second == saved_id_;
}

void Spool::stamp(Catalog& catalog, Epoch first_epoch, std::uint64_t number) {
  catalog.put_setting(kStampSetting, to_wire(first_epoch, number));
}

void Spool::write(const std::string& path, std::string_view header, const Backlog& backlog) {
  const Descriptor file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  std::uint64_t frames = 0;
  const auto write_frame = [&](Kind kind, const std::string& content) {
    const std::string envelope =
        seal_envelope(key_, frame_label(frames++), to_wire(kind) + content, random_);
    write_fully(file.get(), as_bytes(fmt::format("{:0{}}", envelope.size(), kLengthDigits)));
    write_fully(file.get(), as_bytes(envelope));
  };

  write_frame(Kind::kHeader, std::string(header));
  for (const UnstoredStripe& stripe : backlog.stripes) {
    const PendingStripe& pending = *stripe.pending;
    const ByteView bytes = stripe.bytes->view().first(pending.size_bytes());
    write_frame(Kind::kStripe, to_wire(SpooledStripe{stripe.number, stripe.policy, pending.spec(),
                                                     pending.row_sizes(), as_text(bytes)}));
  }
  std::string records;
  for (const auto& [key, value] : backlog.changes) {
    append_record(records, key, value);
    if (records.size() >= kPartBytes) write_frame(Kind::kRecords, std::exchange(records, {}));
  }
  write_frame(Kind::kRecords, records);
  write_frame(Kind::kEnd, "");

  if (fsync(file.get()) != 0 || rename(path.c_str(), path_.c_str()) != 0) fail_errno("cannot sync");
  sync_file(file.get(), path_);
}

std::uint64_t Spool::save(Vfs& vfs, const LogWriter& log) {
  // The stamp comes first: a later one would name a commit that holds more than the backlog.
  const std::string stamp = vfs.catalog().view()->setting(kStampSetting).value_or("");
  const Backlog backlog = vfs.backlog();
  const auto id = random_.draw<decltype(Header::id)>();
  const std::string draft = path_ + ".new";
  try {
    make_directories(directory_of(path_));
    write(draft, to_wire(id, log.possible_last_changes(), stamp), backlog);
  } catch (const Error& error) {
    unlink(draft.c_str());
    fail(error.fault(), "cannot store {} ({}); make room on its disk", path_, error.what());
  }
  saved_id_ = as_text(id);
  vfs.put_setting_in_order(kSpoolSetting, saved_id_);
  return backlog.version + 1;
}

void Spool::keep_catalog(CatalogStore& catalog, const std::string& catalog_path) {
  try {
    const JobTransaction job = catalog.begin_job();
    job->take_changes();
    if (rename(catalog_path.c_str(), (path_ + kCatalog).c_str()) != 0) {
      fail_errno("cannot rename " + catalog_path);
    }
    job->close(saved_id_);
  } catch (const Error& error) {
    log::warning("the spool has no catalog beside it: {}", error.what());
  }
}

std::vector<UnlistedStripe> Spool::restore(const Commit& head, Catalog& catalog,
                                           Uploader& uploader) {
  update_stand_in(directory_of(path_));
  // One that was set aside can fit too, if it came from another state directory.
  std::optional<std::string> fitting;
  for (const std::string& path : spools_in(directory_of(path_))) {
    std::string misfit = "another writer has changed the volume since";
    try {
      if (is_in(catalog, path)) {
        remove_spool(path);
        continue;
      }
      if (!fitting && read_header(path, key_).fits(head, catalog)) {
        verify(path);  // all of it or none
        fitting = path;
        continue;
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      misfit = error.what();
    }
    if (path != path_) continue;
    log::warning("what the last unmount left pending cannot be added, since {}; it is kept as {}",
                 misfit, set_spool_aside(path_, directory_of(path_), random_));
  }
  if (!fitting) return {};

  move_spool(*fitting, path_);
  std::vector<UnlistedStripe> stripes;
  read_frames(path_, key_, [&](Kind kind, std::string_view content) {
    while (kind == Kind::kRecords && !content.empty()) lay_over(catalog, take_record(content));
    if (kind != Kind::kStripe || catalog.stripe(from_wire<StripeNumber>(content))) return;
    stripes.push_back(start_upload(content, head.membership, uploader));
  });
  saved_id_ = as_text(read_header(path_, key_).id);
  catalog.put_setting(kSpoolSetting, saved_id_);
  log::info("storing what the last unmount left pending");
  return stripes;
}

void Spool::remove() {
  remove_spool(path_);
  saved_id_.clear();
}

std::vector<std::string> Spool::unsent() const {
  std::vector<std::string> paths = spools_in(directory_of(path_));
  std::erase(paths, path_);
  return paths;
}

std::optional<NameSet> Spool::shares_of_unsent(const Config& config, Replicas* replicas) const {
  NameSet shares;
  const auto add_shares = [&](const Record& record) {
    if (table_of(record.key) != Table::kStripe || !record.value) return;
    for (const CondemnedObject& share :
         objects_of(from_wire<StripeRecord>(record.content()).stripe)) {
      shares.add(share.name);
    }
  };
  for (const std::string& path : unsent()) {
    try {
      if (const auto base = open_base(path, key_, *replicas, config))
        feed_records(*base, add_shares);
      for (const auto& [key, value] : read_changes(path, key_)) add_shares({key, value});
    } catch (const Error& error) {
      log::debug("{}: {}", path, error.what());
      return std::nullopt;
    }
  }
  shares.seal();
  return shares;
}

void Spool::keep_as_snapshot(MetadataWriter& metadata, StripeStore& stripes,
                             const Progress& progress, const Config& config,
                             const std::string& path) const {
  Changes changes = read_changes(path, key_);
  std::unique_ptr<Catalog> state = open_base(path, key_, metadata.replicas(), config);
  read_frames(path, key_, [&](Kind kind, std::string_view content) {
    if (kind != Kind::kStripe) return;
    progress("storing what an unmount left unsent");
    const UnlistedStripe stripe =
        start_upload(content, metadata.head().membership, stripes.uploader());
    try {
      stripes.uploader().wait_until_stored({stripe.pending});
    } catch (const Error&) {
      stripes.uploader().discard(stripe.pending);
      throw;
    }
    add_stored_stripe(changes, stripe);
  });
  if (state) {
    for (const auto& [key, value] : changes) state->load({key, value});
  } else {
    log::warning("the state that {} was made to is gone, so only the files it changed are kept",
                 path);
    const auto upkeep = metadata.hold_log_upkeep();
    state = salvage(changes, *load_commit(metadata.replicas(), metadata.head(), key_,
                                          config.memory_bytes / 16));
  }
  const std::string name = path.substr(path_.size() + 1);
  keep_other_state(
      metadata, stripes, progress,
      {.name = name, .time = metadata.clock().calendar(), .origin = Snapshot::Origin::kUnsent},
      [&](const RecordSink& sink) { feed_records(*state, sink); });
  remove_spool(path);
  log::warning("what an unmount left unsent is kept as the snapshot {}", name);
}

bool Spool::is_in(const CatalogView& catalog, const std::string& path) const {
  return catalog.setting(kSpoolSetting) == as_text(read_header(path, key_).id);
}

void Spool::verify(const std::string& path) const {
  read_header(path, key_, UINT64_MAX);
}

std::vector<std::string> spools_in(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
    const std::string name = entry.path().filename();
    const bool is_aside = name.starts_with(kUnsent) && name.find(kCatalog) == name.npos;
    if ((name == kSpoolName || is_aside) && !is_empty_file(entry.path())) {
      paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::string set_spool_aside(const std::string& path, const std::string& directory, Random& random) {
  std::string kept = fmt::format("{}/{}{:08x}", directory, kUnsent, random.draw<std::uint32_t>());
  move_spool(path, kept);
  return kept;
}

}  // namespace strewfs

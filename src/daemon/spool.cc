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
#include "maintenance/binding.h"
#include "maintenance/condemned.h"
#include "maintenance/snapshots.h"
#include "volume/segment.h"

namespace strewfs {
namespace {

// Committed with the spool's changes, so that a spool is never laid over its own result.
constexpr std::string_view kSpoolSetting = "spool";
constexpr std::size_t kLengthDigits = 12;
constexpr std::size_t kScanBatch = 1024;
constexpr const char* kUnsent = ".unsent-";
constexpr const char* kCatalog = ".catalog";

// A spool is a header, any number of stripes and records, and an end.
enum class Kind : std::uint8_t { kHeader, kStripe, kRecords, kEnd };

struct Header {
  std::array<std::uint8_t, 16> id{};
  std::vector<CommitId> bases;

  static void fields(auto& self, auto& wire) { wire(self.id, self.bases); }
};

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
                 const std::function<void(Kind, std::string_view)>& take) {
  const Descriptor file = open_file(path, O_RDONLY);
  const auto file_size = static_cast<std::uint64_t>(lseek(file.get(), 0, SEEK_END));
  for (std::uint64_t index = 0, offset = 0;; ++index) {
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

UnlistedStripe start_upload(std::string_view frame, const Roster& roster, Uploader& uploader) {
  auto spooled = from_wire<SpooledStripe>(frame);
  spooled.spec.members = follow_successors(spooled.spec.members, roster);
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

// A spool is a difference, and means nothing once another writer has changed what it was laid over.
void keep_catalog(Catalog& catalog, const std::string& from, const std::string& to,
                  std::string_view spool_id) {
  try {
    if (catalog.has_changes()) return;
    if (rename(from.c_str(), to.c_str()) != 0) fail_errno("cannot rename " + from);
    catalog.close(std::string(spool_id));
  } catch (const Error& error) {
    log::warning("the spool has no catalog beside it: {}", error.what());
  }
}

// A catalog file is spoiled by being opened, until it is closed.
std::unique_ptr<Catalog> open_copy(const std::string& path, const Key& key, const Config& config) {
  const std::string copy = path + ".copy";
  std::filesystem::copy_file(path, copy, std::filesystem::copy_options::overwrite_existing);
  auto catalog = std::make_unique<Catalog>(copy, key, config.memory_bytes / 16);
  unlink(copy.c_str());
  return catalog;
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

bool Spool::exists() const {
  return access(path_.c_str(), F_OK) == 0;
}

void Spool::save(Cut backlog, Vfs& vfs, const std::vector<CommitId>& bases,
                 const std::string& catalog_path) {
  const std::string draft = path_ + ".new";
  make_directories(path_.substr(0, path_.rfind('/')));
  const Descriptor file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  std::uint64_t frames = 0;
  const auto write_frame = [&](Kind kind, const std::string& content) {
    const std::string envelope =
        seal_envelope(key_, frame_label(frames++), to_wire(kind) + content, random_);
    write_fully(file.get(), as_bytes(fmt::format("{:0{}}", envelope.size(), kLengthDigits)));
    write_fully(file.get(), as_bytes(envelope));
  };

  const Header header{random_.draw<decltype(Header::id)>(), bases};
  write_frame(Kind::kHeader, to_wire(header));
  for (const UnlistedStripe& stripe : std::exchange(backlog.stripes, {})) {
    Bytes bytes(stripe.pending->size_bytes());
    if (stripe.pending->read(0, bytes)) {
      write_frame(Kind::kStripe,
                  to_wire(SpooledStripe{stripe.number, stripe.policy, stripe.pending->spec(),
                                        stripe.pending->row_sizes(), as_text(bytes)}));
    } else {
      backlog.stripes.push_back(stripe);  // it is stored: its record is enough
    }
  }
  vfs.list_stripes(backlog);
  std::string records;
  for (const auto& [key, value] : backlog.changes) {
    append_record(records, key, value);
    if (records.size() < kPartBytes) continue;
    write_frame(Kind::kRecords, records);
    records.clear();
  }
  write_frame(Kind::kRecords, records);
  write_frame(Kind::kEnd, "");

  if (fsync(file.get()) != 0 || rename(draft.c_str(), path_.c_str()) != 0) {
    fail_errno("cannot store " + path_);
  }
  sync_file(file.get(), path_);
  keep_catalog(vfs.lock().catalog, catalog_path, path_ + kCatalog, as_text(header.id));
}

std::vector<UnlistedStripe> Spool::restore(const Commit& head, Catalog& catalog,
                                           Uploader& uploader) {
  if (!exists()) return {};
  Header header;
  try {  // all of it or none
    read_frames(path_, key_, [&](Kind kind, std::string_view content) {
      if (kind == Kind::kHeader) header = from_wire<Header>(content);
    });
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    set_aside(error.what());
    return {};
  }
  if (catalog.setting(kSpoolSetting) == as_text(header.id)) {
    remove();
    return {};
  }
  if (std::ranges::count(header.bases, head.last_change) == 0) {
    set_aside("another writer has changed the volume since");
    return {};
  }

  std::vector<UnlistedStripe> stripes;
  read_frames(path_, key_, [&](Kind kind, std::string_view content) {
    while (kind == Kind::kRecords && !content.empty()) catalog.apply(take_record(content));
    if (kind == Kind::kStripe) stripes.push_back(start_upload(content, head.roster, uploader));
  });
  catalog.put_setting(kSpoolSetting, as_text(header.id));
  log::info("storing what the last unmount left pending");
  return stripes;
}

void Spool::remove() {
  unlink(path_.c_str());
  unlink((path_ + kCatalog).c_str());
}

std::vector<std::string> Spool::unsent() const {
  std::vector<std::string> paths;
  std::error_code unreadable;
  for (const auto& entry :
       std::filesystem::directory_iterator(path_.substr(0, path_.rfind('/')), unreadable)) {
    const std::string path = entry.path();
    if (path.starts_with(path_ + kUnsent) && access((path + kCatalog).c_str(), F_OK) == 0) {
      paths.push_back(path);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::optional<NameSet> Spool::shares_of_unsent(const Config& config) const {
  NameSet shares;
  const auto add_shares = [&](const Record& record) {
    if (table_of(record.key) != Table::kStripe) return;
    for (const CondemnedObject& share : objects_of(from_wire<StripeRow>(record.content()).stripe)) {
      shares.add(share.name);
    }
  };
  for (const std::string& path : unsent()) {
    try {
      const std::unique_ptr<Catalog> catalog = open_copy(path + kCatalog, key_, config);
      if (catalog->position().empty()) return std::nullopt;  // a damaged one opens as a new one
      feed_records(*catalog, add_shares);
    } catch (const std::exception& error) {
      log::debug("{}: {}", path, error.what());
      return std::nullopt;
    }
  }
  shares.seal();
  return shares;
}

void Spool::keep_as_snapshot(const std::string& path, const Worksite& site) const {
  const std::unique_ptr<Catalog> catalog = open_copy(path + kCatalog, key_, site.config);
  read_frames(path, key_, [&](Kind kind, std::string_view content) {
    if (kind == Kind::kHeader && catalog->position() != as_text(from_wire<Header>(content).id)) {
      fail(Fault::kCorrupt, "the catalog beside it is damaged");
    }
    if (kind != Kind::kStripe) return;
    site.progress("storing what an unmount left unsent");
    const UnlistedStripe stripe = start_upload(content, site.head().roster, site.uploader);
    try {
      site.uploader.wait_until_stored({stripe.pending});
    } catch (const Error&) {
      site.uploader.discard(stripe.pending);
      throw;
    }
    if (const std::optional<Stripe> stored = stripe.pending->stored()) {
      catalog->put_stripe(stripe.number, {*stored, stripe.policy, stripe.pending->spec().coding});
    }
  });
  const std::string name = path.substr(path_.size() + 1);
  keep_other_state(
      site, {.name = name, .time = site.clock().calendar(), .origin = Snapshot::Origin::kUnsent},
      [&](const RecordSink& sink) { feed_records(*catalog, sink); });
  unlink(path.c_str());
  unlink((path + kCatalog).c_str());
  log::warning("what an unmount left unsent is kept as the snapshot {}", name);
}

void Spool::set_aside(std::string_view reason) {
  const std::string kept = fmt::format("{}{}{:08x}", path_, kUnsent, random_.draw<std::uint32_t>());
  if (rename(path_.c_str(), kept.c_str()) != 0) fail_errno("cannot set aside " + path_);
  rename((path_ + kCatalog).c_str(), (kept + kCatalog).c_str());
  log::warning("what the last unmount left pending cannot be added, since {}; it is kept as {}",
               reason, kept);
}

}  // namespace strewfs

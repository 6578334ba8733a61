#include "journal/journal.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "base/text.h"
#include "jobs/gc/revivals.h"
#include "journal/replay.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kDefaultLimitBytes = 10 * kGiB;
constexpr std::uint64_t kLeastDefaultLimitBytes = 4 * kMiB;
// A batch is one commit's worth, and what an interrupted upload wastes at most.
constexpr std::uint64_t kMostBatchBytes = 64 * kMiB;
constexpr std::uint64_t kBatchesPerJournal = 8;
// Room for what is never refused: deletions, and the undoing of an overwrite.
constexpr std::uint64_t kMarginBytes = kMiB;
// Room is set aside ahead of need, so that few writes wait for it.
constexpr std::uint64_t kReservedAheadBytes = 4 * kMiB;

std::uint64_t default_limit(const JournalOptions& options) {
  std::uint64_t usable_bytes = options.disk.free_bytes(options.state_directory);
  for (const SegmentFile& segment : segments_in(journal_in(options.state_directory))) {
    usable_bytes += segment.size_bytes;
  }
  return std::clamp(usable_bytes / 2, kLeastDefaultLimitBytes, kDefaultLimitBytes);
}

std::uint64_t less(std::uint64_t from, std::uint64_t amount) {
  return from - std::min(from, amount);
}

std::vector<Mark> marks_sent_with(const Changes& changes) {
  return from_wire<std::vector<Mark>>(
      changes.at(make_key(Table::kSetting, Base::kSetting)).value());
}

// Syncs the files of a KeptCatalog, all of whose names start with the catalog's.
void sync_kept_catalog(Disk& disk, const std::string& catalog_path) {
  const std::filesystem::path directory = std::filesystem::path(catalog_path).parent_path();
  std::error_code unreadable;
  try {
    for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
      const std::string path = entry.path();
      if (path.starts_with(catalog_path)) disk.open(path, Disk::Mode::kUpdate)->sync();
    }
    disk.sync_directory(directory);
  } catch (const Error& error) {
    log::warning("after a power cut, what is unsent may become a snapshot: {}", error.what());
  }
}

}  // namespace

// A journal that outlasts its mount can be merged only over the kept catalog. So that is durable
// from the unmount that leaves a journal, and through the mount that finds it.
Journal::Journal(JournalOptions options, CatalogStore& catalog)
    : options_(std::move(options)),
      catalog_(catalog),
      mount_{options_.runtime.random.draw<std::uint64_t>() | 1},
      limit_bytes_(options_.limit_bytes ? *options_.limit_bytes : default_limit(options_)),
      batch_bytes_(std::min(kMostBatchBytes, limit_bytes_ / kBatchesPerJournal)),
      is_base_durable_(options_.is_local || is_left()),
      kept_catalog_(options_.disk, options_.catalog_path, options_.key, options_.runtime.random,
                    is_base_durable_),
      segments_(options_.disk, options_.state_directory, options_.key, options_.runtime.random) {}

bool Journal::is_left() const {
  return std::ranges::any_of(segments_in(journal_in(options_.state_directory)),
                             &SegmentFile::size_bytes);
}

bool Journal::try_to_fit(const Base& base, const std::optional<Base>& acknowledged) {
  left_ = {};
  if (!is_left()) return true;
  reader_.emplace(options_.disk, journal_in(options_.state_directory), options_.key);
  const std::optional<Mark> published = reader_->fit(base);
  if (!published) return false;
  const std::optional<Mark> earlier = acknowledged ? reader_->fit(*acknowledged) : std::nullopt;
  acknowledged_entry_ = earlier.value_or(*published).user;
  Unpublished left = reader_->read(*published, JournalReader::Check::kBytesToo, earlier);
  if (!left.is_sound()) return false;
  if (left.has_user_changes || acknowledged) left_ = std::move(left);
  return true;
}

void Journal::set_aside() {
  const bool is_damaged = reader_->read(reader_->oldest_mark()).is_damaged;
  if (is_damaged) note_damage(options_.disk, journal_in(options_.state_directory));
  move_catalog_into_journal(options_.disk, options_.state_directory);
  log::warning("what the last mount left unsent cannot be added, since {}; it is kept as {}",
               is_damaged ? "its journal is damaged, or needs other keys"
                          : "another writer has changed the volume since, and its base is gone",
               strewfs::set_aside(options_.disk, journal_in(options_.state_directory),
                                  options_.state_directory, options_.runtime.random));
}

// No other thread uses the journal while the filesystem is read-only, so it takes no lock.
void Journal::replay(Vfs& vfs, const Commit& head, Packer& packer,
                     const PolicySet& policies) NO_THREAD_SAFETY_ANALYSIS {
  vfs_ = nullptr;
  Catalog& catalog = catalog_.current();
  const Base base = Base::of(catalog, head);
  const Unpublished left = std::exchange(left_, {});
  segments_.close();
  segments_.take_over(left);
  if (!left.segments.empty()) {
    strewfs::replay(*reader_, left, catalog, packer, policies, head.membership);
    replayed_entry_ = left.last_entry();
    log::info("storing what the last mount left unsent");
  }
  const std::string stripes = make_key(Table::kStripe);
  for (const auto& [key, unused] : catalog.branch().base_records(stripes, end_of_prefix(stripes))) {
    const StripeNumber number{key_number(key, 0)};
    const auto kept = left.kept_stripes.find(number);
    const auto listed = catalog.stripe(number);
    const bool is_whole = kept != left.kept_stripes.end() && listed &&
                          kept->second.size_bytes == listed->stripe.size_bytes;
    left_stored_[number] = is_whole ? std::optional(kept->second) : std::nullopt;
  }
  reader_.reset();
  base_ = base;
  published_ = sent_ = left.published;
  first_entry_ = catalog.branch().last_entry();
  vfs_ = &vfs;
}

// A commit's mark names this mount, so the journal must name it too before there is one.
void Journal::start() {
  const Lock writing(writing_);
  if (segments_.empty()) return;
  if (!options_.is_local) sync_kept_catalog(options_.disk, options_.catalog_path);
  try {
    UserTransaction transaction = catalog_.begin_user();
    transaction->end_entry();
    transaction->branch().force_entry();
    transaction.end();
    write_tail({}, Entries::kAny);
    segments_.sync();
  } catch (const Error& error) {
    log::warning("after a crash, what is still unsent would become a snapshot: {}", error.what());
  }
}

std::optional<std::int64_t> Journal::changed_since() const {
  const std::optional<Instant> since = catalog_.unsent_since();
  if (!since) return std::nullopt;
  Clock& clock = options_.runtime.clock;
  return clock.calendar().seconds - ((clock.now() - *since) / std::chrono::seconds(1));
}

std::optional<std::int64_t> Journal::unsent_since() const {
  const std::optional<std::int64_t> written = segments_.since();
  return written ? written : changed_since();
}

void Journal::begin_segment(bool is_arrival) {
  if (segments_.is_open()) return;
  const std::int64_t now = options_.runtime.clock.calendar().seconds;
  segments_.begin({.mount = mount_,
                   .base = base_.last_change,
                   .stamp = base_.stamp(),
                   .published = published_,
                   .is_arrival = is_arrival},
                  segments_.empty() ? changed_since().value_or(now) : now);
}

void Journal::update_room() {
  room_bytes_ = std::min(less(segments_.reserved_bytes(), kMarginBytes),
                         less(limit_bytes_, segments_.size_bytes() + kept_catalog_.log_bytes()));
}

void Journal::write_group(Tail& tail) {
  Group group{.entries = std::move(tail.entries), .ends_batch = tail.ends_batch};
  std::vector<std::vector<Frame>> frames;
  for (const TailStripe& stripe : tail.stripes) {
    frames.emplace_back();
    if (stripe.fresh.size == 0) continue;
    group.parts.push_back({stripe.number, stripe.policy, stripe.pending->spec(),
                           stripe.fresh.offset, stripe.fresh.size, stripe.fresh_rows});
    for (ByteView rest = stripe.bytes->view().subspan(stripe.fresh.offset, stripe.fresh.size);
         !rest.empty(); rest = rest.subspan(frames.back().back().size_bytes)) {
      frames.back().push_back(
          segments_.append_bytes(rest.first(std::min(rest.size(), JournaledBytes::kFrameBytes))));
    }
  }
  segments_.end_group(group);
  catalog_.begin_user()->branch().drop_entries_to(group.entries.back().number);

  std::map<StripeNumber, std::shared_ptr<JournaledBytes>> growing;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const TailStripe& stripe = tail.stripes[i];
    stripe.pending->note_journaled(stripe.fresh.end());
    if (!options_.is_local) continue;
    std::shared_ptr<JournaledBytes> kept = growing_[stripe.number];
    if (!kept) kept = std::make_shared<JournaledBytes>(options_.disk, options_.key);
    for (const Frame& frame : frames[i]) kept->add(segments_.open_path(), frame);
    if (stripe.is_sealed) {
      stripe.pending->rest_on(std::move(kept));
    } else {
      growing.emplace(stripe.number, std::move(kept));
    }
  }
  growing_ = std::move(growing);
}

bool Journal::write_tail(const TailRequest& request, Entries wanted) {
  if (vfs_ == nullptr) return true;
  std::optional<Tail> tail = vfs_->outflow().tail(request);
  if (!tail) return false;
  const bool has_user_changes = std::ranges::any_of(
      tail->entries, [](const JournalEntry& entry) { return !entry.by_user.empty(); });
  if (tail->entries.empty() ||
      (segments_.empty() && !has_user_changes && wanted == Entries::kOfUser)) {
    return true;
  }
  const bool has_whole_stripe = std::ranges::any_of(tail->stripes, &TailStripe::is_sealed);
  try {
    begin_segment();
    write_group(*tail);
  } catch (const std::exception&) {
    segments_.close();
    update_room();
    throw;
  }
  // An fsync of a small file should not find a large one waiting for the disk.
  if (options_.is_local && has_whole_stripe) segments_.start_sync();
  if (tail->ends_batch || segments_.open_bytes() >= 2 * batch_bytes_) segments_.close();
  update_room();
  return true;
}

bool Journal::try_write() {
  const Lock writing(writing_);
  if (options_.is_local) return write_tail({.batch_bytes = batch_bytes_});
  return segments_.size_bytes() < limit_bytes_ && write_tail({.refers_up_to = published_.last});
}

void Journal::write() {
  const Lock writing(writing_);
  write_tail({.batch_bytes = options_.is_local ? batch_bytes_ : 0});
}

void Journal::sync() {
  write();
  segments_.sync();
}

void Journal::reserve(std::uint64_t size_bytes) {
  const Lock writing(writing_);
  const std::uint64_t used_bytes = segments_.size_bytes() + kept_catalog_.log_bytes();
  if (used_bytes + size_bytes > limit_bytes_) {
    fail(Fault::kFull,
         "the journal is full, with {} of its {}; let that reach the backends, or raise `journal` "
         "in the config",
         format_size(used_bytes), format_size(limit_bytes_));
  }
  begin_segment();
  try {
    segments_.reserve(size_bytes + kMarginBytes + kReservedAheadBytes);
  } catch (const Error& error) {
    if (error.fault() != Fault::kFull) throw;
    segments_.reserve(size_bytes + kMarginBytes);
  }
  update_room();
}

void Journal::mark(Catalog& catalog) {
  const Branch& branch = catalog.branch();
  Mark& mark = sent_;
  if (std::exchange(mark.mount, mount_) != mount_) mark.jobs.push_back({first_entry_});
  mark.machine = options_.machine;
  ++mark.count;
  mark.user = std::max(mark.user, branch.promoted_entry());
  mark.last = mark.jobs.back().last = branch.last_entry();
  mark.jobs.erase(mark.jobs.begin(), std::find_if(mark.jobs.begin(), mark.jobs.end() - 1,
                                                  [user = mark.user](const Mark::Span& span) {
                                                    return span.last > user;
                                                  }));
  if (branch.ready_takes_away()) {
    mark.needed = mark.last;
    mark.joined = std::max(mark.joined, branch.cut_entry());
  }
  Base base = base_;
  base.add(mark);
  catalog.put_setting(Base::kSetting, to_wire(base.marks));
}

bool Journal::has_to_send(const Branch& branch) const {
  const bool frees_segments =
      branch.promoted_entry() > sent_.user && segments_.has_user_changes_after(sent_.user);
  return !branch.sent().empty() || !branch.ready().empty() || frees_segments;
}

bool Journal::has_to_send() {
  const Lock writing(writing_);
  return has_to_send(catalog_.begin_user()->branch());
}

const Changes& Journal::send() {
  Lock writing(writing_);
  bool is_new = false;
  bool must_sync = false;
  const Changes& changes = [&]() REQUIRES(writing_) -> const Changes& {
    const JobTransaction job = catalog_.begin_job();
    job->end_entry();
    const Branch& branch = job->branch();
    if (!branch.sent().empty() || !has_to_send(branch)) return job->branch().send();
    is_new = true;
    must_sync = branch.ready_takes_away();
    forget_deaths_of_revived(*job);
    if (options_.is_local) job->branch().force_entry();
    mark(*job);
    return job->branch().send();
  }();
  if (changes.empty() || (std::exchange(is_sent_noted_, true) && !is_new)) return changes;

  // A mount without the backends takes what was sent for its base. Should it not have landed, the
  // journal must lead on from the commit before.
  must_sync = options_.is_local || (must_sync && segments_.has_user_changes_after(sent_.user));
  try {
    if (must_sync) write_tail({}, Entries::kAny);
    writing.unlock();
    if (must_sync) segments_.sync();
  } catch (const Error& error) {
    // A local disk that fails must not hold up a commit.
    log::warning("after a crash, what is unsent may become a snapshot: {}", error.what());
  }
  kept_catalog_.note_sent(changes);
  return changes;
}

void Journal::acknowledge(const Commit& head) {
  kept_catalog_.note_acknowledged(head);
  Changes published;  // is freed with no lock held
  const Lock writing(writing_);
  UserTransaction transaction = catalog_.begin_user();
  published = transaction->branch().acknowledge();
  const bool is_all = transaction->branch().empty();
  transaction.end();
  published_ = sent_;
  if (published_.user > acknowledged_entry_) left_stored_.clear();
  base_.marks = marks_sent_with(published);
  base_.last_change = head.last_change;
  if (published_.user >= replayed_entry_) replayed_entry_ = 0;
  is_all ? segments_.drop_published(UINT64_MAX, UINT64_MAX)
         : segments_.drop_published(published_.user, published_.last);
  update_room();
}

// It may be an earlier mount's, and have outlived that one's journal.
std::optional<Mark> Journal::unanswered() {
  const Lock writing(writing_);
  const UserTransaction transaction = catalog_.begin_user();
  const Changes& sent = transaction->branch().sent();
  return sent.empty() ? std::nullopt : std::optional(marks_sent_with(sent).front());
}

std::optional<KeptStripe> Journal::unanswered_stripe(StripeNumber number) {
  const Lock writing(writing_);
  const auto found = left_stored_.find(number);
  return found != left_stored_.end() ? found->second : std::nullopt;
}

bool Journal::was_left_stored(StripeNumber number) {
  const Lock writing(writing_);
  return left_stored_.contains(number);
}

// The group stands alone in its segment, so that a crash before the kept catalog has followed
// leaves a journal that still fits that.
void Journal::write_arrival() {
  try {
    begin_segment(true);
    write_tail({}, Entries::kAny);
    segments_.close();
    if (is_base_durable_) segments_.sync();
  } catch (const Error& error) {
    segments_.close();
    log::warning("after a crash, what is unsent may become a snapshot: {}", error.what());
  }
}

void Journal::follow(const ChangeSet& theirs, const Commit& head,
                     const std::function<void()>& rebase) {
  const Lock writing(writing_);
  if (!rebase) return kept_catalog_.follow(theirs, head, false, [] {});
  bool is_all = false;
  kept_catalog_.follow(theirs, head, true, [&]() REQUIRES(writing_) {
    rebase();
    UserTransaction transaction = catalog_.begin_user();
    Branch& branch = transaction->branch();
    base_ = Base::of(*transaction, head);
    sent_.merged = branch.last_entry();
    if (!left_stored_.empty()) sent_.user = acknowledged_entry_;  // they may be stored again
    published_ = sent_;  // what had no answer is in the branch again, or has landed
    is_all = branch.empty();
    if (is_all && segments_.empty()) branch.drop_entries_to(branch.last_entry());
    transaction.end();
    segments_.close();
    if (!segments_.empty()) write_arrival();
  });
  if (is_all) {
    replayed_entry_ = 0;
    segments_.drop_published(UINT64_MAX, UINT64_MAX);
  }
  update_room();
}

bool Journal::wants_commit() const {
  return replayed_entry_ > 0 || segments_.size_bytes() >= 2 * batch_bytes_;
}

void Journal::close() {
  const Lock writing(writing_);
  segments_.close();
  update_room();
  if (!options_.is_local && is_left()) sync_kept_catalog(options_.disk, options_.catalog_path);
}

}  // namespace strewfs

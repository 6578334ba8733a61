#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "fs/vfs.h"
#include "journal/kept_catalog.h"
#include "journal/segments.h"

// The journal keeps the branch on the local disk: the changes to the catalog in the order in which
// they were made, and the bytes of the stripes that those name.
//
// What is only in memory is its *tail*. Writing the tail makes one *group*, which a crash keeps
// wholly or not at all, so that a machine comes back as it was at one of those moments. Groups lie
// in *segments*, which go once all in them is published. A tail that is published first is never
// written.
//
// Each commit has a *mark* that says how far into the journal it reaches. So the next mount skips
// what has landed, acknowledged or not. If another writer has changed the volume since, the journal
// does not *fit* the head. It is then replayed over the kept catalog, and merged. Only if it does
// not fit that either is it set aside, and becomes a snapshot.
//
//   frames.h          the encryption of a file      format.h          what its frames hold
//   segments.h        writing and removing files    journal_reader.h  reading them back
//   kept_catalog.h    the base, on the same disk    replay.h          making the changes again
//
// `writing_` is held while a tail is taken and written, and while a commit is made up or
// acknowledged. It comes before the catalog's lock. A sync does not hold it, but an acknowledgement
// waits for a sync.
namespace strewfs {

struct JournalOptions {
  Disk& disk;
  std::string state_directory;
  std::string catalog_path;
  Key key;
  Runtime runtime;
  MachineId machine{};
  bool is_local = false;  // `durability: local`
  std::optional<std::uint64_t> limit_bytes;
};

// Thread-safe once it has started. The state directory must be locked.
class Journal {
 public:
  Journal(JournalOptions options, CatalogStore& catalog);

  // Starting. What was left must fit, be published or be set aside before the last two.

  // Whether an earlier process has left anything.
  bool is_left() const;
  // Reads what was left: false if it does not fit `base`. If that base had no answer, all that the
  // last `acknowledged` one lacks is kept too.
  bool try_to_fit(const Base& base, const std::optional<Base>& acknowledged = std::nullopt);
  // These two are for one that did not fit. The second takes the catalog along, which must not be
  // open.
  bool is_published_in(const Base& base) const { return reader_->is_published_in(base); }
  void set_aside();
  // Lays what was left over the catalog, which shows `head`. It runs inside a transaction.
  void replay(Vfs& vfs, const Commit& head, Packer& packer, const PolicySet& policies);
  void start();

  // Writing. Each throws if the disk refuses.

  // Writes the tail. False, with nothing written, if the journal is full, or if some of the bytes
  // have left memory for the backends: another writer may sweep shares that no commit names.
  bool try_write();
  // Writes it even so.
  void write();
  // Writes it, and makes all that is written outlast a power cut.
  void sync();
  // So many more bytes of tail are sure to fit.
  std::uint64_t room_bytes() const { return room_bytes_; }
  // Makes that at least `size_bytes`, or throws kFull.
  void reserve(std::uint64_t size_bytes);

  // Publishing, by one thread at a time.

  bool has_to_send();
  // Marks what is ready, and returns it as Branch::send does.
  const Changes& send();
  void acknowledge(const Commit& head);
  // The mark of what was sent with no answer.
  std::optional<Mark> unanswered();
  // Brings the journal's base to `head`, by `theirs`. `rebase` puts those under the branch, and
  // ends an entry that says so. It is null if the branch stays as it is.
  void follow(const ChangeSet& theirs, const Commit& head, const std::function<void()>& rebase);
  // Of a stripe that an earlier mount stored and did not publish: its bytes, if the journal has
  // them; and whether there is such a stripe at all.
  std::optional<KeptStripe> unanswered_stripe(StripeNumber number);
  bool was_left_stored(StripeNumber number);
  // Whether it holds so much, or such old changes, that a commit should not wait.
  bool wants_commit() const;

  KeptCatalog& kept_catalog() { return kept_catalog_; }
  std::uint64_t size_bytes() const { return segments_.size_bytes(); }
  std::uint64_t limit_bytes() const { return limit_bytes_; }
  // When the oldest change that is not published was made, in seconds since 1970.
  std::optional<std::int64_t> unsent_since() const;
  // The last call. Gives back the room that is set aside.
  void close();

 private:
  // What it takes for a journal to be begun.
  enum class Entries : bool { kOfUser, kAny };

  bool write_tail(const TailRequest& request, Entries wanted = Entries::kOfUser) REQUIRES(writing_);
  void write_group(Tail& tail) REQUIRES(writing_);
  void begin_segment(bool is_arrival = false) REQUIRES(writing_);
  void write_arrival() REQUIRES(writing_);
  bool has_to_send(const Branch& branch) const REQUIRES(writing_);
  void update_room() REQUIRES(writing_);
  void mark(Catalog& catalog) REQUIRES(writing_);
  std::optional<std::int64_t> changed_since() const;

  const JournalOptions options_;
  CatalogStore& catalog_;
  Vfs* vfs_ = nullptr;  // once a replay has ended; half of one must not be written
  const MountId mount_;
  const std::uint64_t limit_bytes_;
  const std::uint64_t batch_bytes_;
  const bool is_base_durable_;  // the kept catalog
  KeptCatalog kept_catalog_;
  Segments segments_;
  std::optional<JournalReader> reader_;  // these two until the replay
  Unpublished left_;
  std::atomic<std::uint64_t> room_bytes_ = 0;
  std::atomic<std::uint64_t> replayed_entry_ = 0;  // the last; 0 once it is published

  Mutex writing_;
  Base base_ GUARDED_BY(writing_);                      // as acknowledged
  Mark published_ GUARDED_BY(writing_);                 // how far that reaches
  Mark sent_ GUARDED_BY(writing_);                      // of the last commit that was made up
  std::uint64_t first_entry_ GUARDED_BY(writing_) = 0;  // this mount's are above it
  bool is_sent_noted_ GUARDED_BY(writing_) = false;     // in the kept catalog, by this mount
  // The stripes that were listed in the branch by the replay.
  std::map<StripeNumber, std::optional<KeptStripe>> left_stored_ GUARDED_BY(writing_);
  std::uint64_t acknowledged_entry_ = 0;  // their bytes are in the entries above it
  // The stripes that will let go of their memory once all of their bytes are written.
  std::map<StripeNumber, std::shared_ptr<JournaledBytes>> growing_ GUARDED_BY(writing_);
};

}  // namespace strewfs

#pragma once

#include <atomic>
#include <functional>

#include "daemon/open_volume.h"
#include "daemon/presence.h"
#include "fs/rebase.h"
#include "jobs/damage.h"
#include "journal/journal.h"
#include "log/log_writer.h"

namespace strewfs {

// Brings a replica that takes changes from the commit that it shows to a later one:
//
//   1. If a commit of its own had no answer, the head's marks tell whether that has landed.
//   2. The other machines' changes are read from the runs.
//   3. If the volume has not held this machine's base all along, its uploads may have been swept,
//      so they are looked for.
//   4. A Rebase puts the changes under the branch, and the journal notes that.
//
// One thread at a time may call it, while no commit or job runs.
class CatchUp {
 public:
  // As `join_forks`.
  using JoinForks = std::function<std::size_t(LogWriter&, const Listing&)>;

  CatchUp(OpenVolume& open, Vfs& vfs, Journal& journal, Presence& presence, Damage& damage,
          JoinForks join)
      : open_(open),
        vfs_(vfs),
        journal_(journal),
        presence_(presence),
        damage_(damage),
        join_(std::move(join)) {}

  // `head` must have a quorum, and account for `shown`. If it throws, the catalog is as it was.
  void take_in(const Commit& shown, const Commit& head);
  // The same under the lease, where `log` has just found `head`. It joins the forks first, and
  // throws kUnavailable if the result lacks `shown`.
  void arrive(LogWriter& log, const Commit& shown, const Head& head);

  // Whether a commit of this machine's was sent, and is not known to have landed.
  bool awaits_answer() { return journal_.unanswered().has_value(); }
  // Grows when another machine has done what a job must plan anew for. Any thread may call it.
  std::uint64_t upheavals() const { return upheavals_; }

 private:
  bool has_landed(const Commit& head);
  // `is_held` says that the volume has held this machine's base all along.
  void find_lost_uploads(Rebase& rebase, const Commit& head, bool is_held,
                         Rebase::Options& options);
  void recall_condemned(Rebase& rebase, const Commit& head, Rebase::Options& options);

  OpenVolume& open_;
  Vfs& vfs_;
  Journal& journal_;
  Presence& presence_;
  Damage& damage_;
  const JoinForks join_;
  std::atomic<std::uint64_t> upheavals_ = 0;
};

}  // namespace strewfs

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "jobs/check_notes.h"
#include "stripe/format/stripe.h"

namespace strewfs {

std::vector<std::uint32_t> revisions_of(const Stripe& stripe);

// What reads and scrubs have found wrong with stripes. These are hints, kept on this machine alone:
// whoever acts on one checks the stripe first.
//
// Sync folders and cached listings can show a commit before the shares that it names. So a share
// that another machine wrote, and that is missing or cut short, is noted as absent as well as bad.
// For a day it is reported as not here yet, and both notes go once it is seen. Thread-safe.
class Damage {
 public:
  struct Finding {
    StripeId stripe;
    std::uint64_t bad_shares = 0;  // a bit for each
    bool lost = false;             // some file's bytes in it are beyond repair
    bool met_by_read = false;      // and not looked into since
    // Of the shares as they were then, since another machine may rebuild them. Empty if unknown.
    std::vector<std::uint32_t> revisions;

    // Without the shares that have another revision than they had.
    Finding as_of(const std::vector<std::uint32_t>& present) const;
    bool operator==(const Finding&) const = default;
    static void fields(auto& self, auto& wire) {
      wire(self.stripe, self.bad_shares, self.lost, self.met_by_read);
    }
  };
  using Findings = std::map<StripeId, Finding>;

  struct Absence {
    StripeId stripe;
    std::uint32_t share = 0;
    MemberId member{};
    ObjectName name;
    std::uint64_t size_bytes = 0;
    std::int64_t since_seconds = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.stripe, self.share, self.member, self.name, self.size_bytes, self.since_seconds);
    }
  };

  // Starts from what `save` left at `path` and beside it, if anything.
  Damage(std::string path, const VolumeId& volume, Clock& clock);
  const std::shared_ptr<CheckNotes>& checks() const { return checks_; }
  // A failure is logged: the next scrub finds it all again.
  void save();

  void note_read(const Stripe& stripe, int share);
  // Overrules all that was known of the stripe, but for `unseen_shares`, a bit for each. Those
  // that were known to be bad stay so, and are looked into again.
  void note_check(Finding finding, std::uint64_t unseen_shares = 0);
  void forget(const StripeId& stripe) { note_check({.stripe = stripe}); }

  // Whether another machine wrote the share, so that it may not have arrived.
  bool is_foreign(const Share& share) const { return !checks_->is_own(share.epoch); }
  // For a share that is missing or cut short. Returns whether it counts as not here yet.
  bool note_absent(const Stripe& stripe, int share);
  void note_arrived(const Absence& absence);
  std::vector<Absence> absences() const;
  // Whether all that is wrong with the stripe is that some shares are not here yet.
  bool is_late(const StripeId& stripe) const;

  Findings findings() const;
  // Whether further findings would be dropped.
  bool is_full() const;
  // Differs whenever they do.
  std::uint64_t version() const;

 private:
  using ShareKey = std::pair<StripeId, std::uint32_t>;

  bool is_recent(const Absence& absence) const;

  const std::string path_;
  Clock& clock_;
  const std::shared_ptr<CheckNotes> checks_;
  mutable Mutex mutex_;
  Findings findings_ GUARDED_BY(mutex_);
  std::map<ShareKey, Absence> absences_ GUARDED_BY(mutex_);
  std::uint64_t version_ GUARDED_BY(mutex_) = 0;
  std::uint64_t saved_version_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs

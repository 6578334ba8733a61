#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "store/stripe.h"

namespace strewfs {

// What reads and scrubs have found wrong with stripes. These are hints, kept on this machine alone:
// whoever acts on one checks the stripe first. Thread-safe.
class Damage {
 public:
  struct Finding {
    StripeId stripe;
    std::uint64_t bad_shares = 0;  // a bit for each
    bool lost = false;             // some file's bytes in it are beyond repair
    bool met_by_read = false;      // and not looked into since

    bool operator==(const Finding&) const = default;
    static void fields(auto& self, auto& wire) {
      wire(self.stripe, self.bad_shares, self.lost, self.met_by_read);
    }
  };
  using Findings = std::map<StripeId, Finding>;

  // Starts from what `save` left at `path`, if anything.
  explicit Damage(std::string path);
  // A failure is logged: the next scrub finds it all again.
  void save();

  void note_read(const StripeId& stripe, int share);
  // Overrules all that was known of the stripe.
  void note_check(const Finding& finding);
  void forget(const StripeId& stripe) { note_check({.stripe = stripe}); }

  Findings findings() const;
  // Differs whenever they do.
  std::uint64_t version() const;

 private:
  const std::string path_;
  mutable std::mutex mutex_;
  Findings findings_;
  std::uint64_t version_ = 0;
  std::uint64_t saved_version_ = 0;
};

}  // namespace strewfs

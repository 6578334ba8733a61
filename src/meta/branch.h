#pragma once

#include <map>
#include <set>
#include <utility>

#include "meta/record.h"
#include "meta/schema.h"

namespace strewfs {

// Changes that are published together, each with the value that it replaced.
class Transaction {
 public:
  struct Change {
    std::optional<std::string> before;
    std::optional<std::string> after;
  };
  using Records = std::map<std::string, Change, std::less<>>;

  const Records& records() const { return records_; }
  bool empty() const { return records_.empty(); }
  const Change* find(std::string_view key) const;
  bool has_prefix(std::string_view prefix) const;
  // Roughly the memory that it takes.
  std::uint64_t size_bytes() const { return size_bytes_; }
  // Whether an extent that it replaces, or a chunk that it changes, lies in the stripe.
  bool rests_on(StripeNumber stripe) const { return stripes_.contains(stripe); }

  // Of several changes to one key, it keeps the first `before` and the last `after`.
  void add(std::string key, Change change);
  void append(Transaction later);
  Records take_records();

 private:
  void note(const std::string& key, const Change& change);

  Records records_;
  std::set<StripeNumber> stripes_;
  std::uint64_t size_bytes_ = 0;
};

// All that the catalog holds beyond the last acknowledged commit, in the order of publication:
//
//   sent -> ready -> waiting -> open
//
// The user's changes enter at `open`. A *cut* moves them to `waiting`, where they stay until the
// stripes that they name are stored; then they are *promoted* to `ready`. A commit takes all that
// is ready, and what it carries is `sent` until it is acknowledged.
//
// A job's changes enter at `ready`, so they never wait for the user's stripes: gc can free the
// space that those stripes lack. That is sound as long as they hold whether or not the user's
// changes follow. So a job's change to what the user has changed too enters at `open`, and a job
// condemns no stripe that the user's changes rest on. Not thread-safe.
class Branch {
 public:
  // Whether a job's change to `key` must stay behind the user's changes.
  bool is_entangled(std::string_view key) const;
  bool rests_on(StripeNumber stripe) const {
    return waiting_.rests_on(stripe) || open_.rests_on(stripe);
  }
  const Transaction& open() const { return open_; }
  const Transaction& waiting() const { return waiting_; }
  const Changes& ready() const { return ready_; }
  bool empty() const { return sent_.empty() && ready_.empty() && !has_user_changes(); }
  bool has_user_changes() const { return !waiting_.empty() || !open_.empty(); }
  // The last word on every key, whatever its stage.
  Changes all_changes() const;
  // Grows with every change.
  std::uint64_t version() const { return version_; }
  // Roughly the memory that `ready` takes, and that all stages take.
  std::uint64_t ready_bytes() const { return ready_bytes_; }
  std::uint64_t size_bytes() const {
    return sent_bytes_ + ready_bytes_ + waiting_.size_bytes() + open_.size_bytes();
  }

  void add_open(std::string key, Transaction::Change change);
  void add_ready(std::string key, std::optional<std::string> value);

  void cut() { waiting_.append(std::exchange(open_, {})); }
  void promote();
  // Makes `changes` ready ahead of the waiting ones, which then replace those values.
  void overtake(const Changes& changes);

  // What the next commit must carry. It stays as it is until the next call of either of these.
  const Changes& send();
  // Gives back what was sent, so that the caller can free it with no lock held.
  Changes acknowledge();

 private:
  Changes sent_;
  Changes ready_;
  Transaction waiting_;
  Transaction open_;
  std::uint64_t sent_bytes_ = 0;
  std::uint64_t ready_bytes_ = 0;
  std::uint64_t version_ = 0;
};

}  // namespace strewfs

#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "meta/catalog.h"

namespace strewfs {

// A commit holds only the records that changed. If another machine forks the log, deletes a file
// and trims the runs that described it, this machine's change to that file would mean nothing. So
// the first commit of a mount that writes to an older file, or into an older folder, repeats what
// the change rests on: the names up to the root, and the file's extents and their stripes
// if those records take at most 1 MiB. Not thread-safe.
class Restatement {
 public:
  // Inodes and stripes from before `first_epoch` count as older.
  explicit Restatement(Epoch first_epoch) : first_epoch_(first_epoch) {}

  // Makes those records ready for the waiting changes, which are about to be promoted. Their values
  // stay as they are.
  void add_to(Catalog& catalog);

 private:
  bool is_due(Table table, std::uint64_t number);
  void add_file(Catalog& catalog, InodeId file);
  void add_path(Catalog& catalog, InodeId id);
  void add_stripe(Catalog& catalog, StripeNumber number);
  std::set<std::string> keys_of_contents(Catalog& catalog, InodeId file) const;
  bool is_older(const StripeRecord& record) const;

  Epoch first_epoch_;
  std::set<std::pair<Table, std::uint64_t>> done_;
  std::set<InodeId> costly_files_;  // apart, so that a flood of small files does not push them out
};

}  // namespace strewfs

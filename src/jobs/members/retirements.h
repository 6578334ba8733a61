#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "log/commit.h"
#include "meta/catalog.h"

// What to tell a user whose config still lists the places of members that have left.
namespace strewfs {

struct Retirement {
  std::uint64_t place = 0;  // as in MemberRecord::places
  std::string fate;         // "has been replaced by wasabi at s3://vault"

  static void fields(auto& self, auto& wire) { wire(self.place, self.fate); }
};

// Of the last places of former members that no member has taken since.
std::vector<Retirement> list_retirements(const Membership& membership, const CatalogView& catalog);

// What has become of the member that was at `backend`, and how to mend the config. Empty if no
// member has retired from there.
std::string explain_retirement(const std::vector<Retirement>& retirements,
                               const BackendConfig& backend);

// A config that is out of date may not reach enough backends to unlock the volume and read its
// membership, so the state directory keeps a copy of the list. A failure is only logged.
void keep_retirements(const Config& config, const std::vector<Retirement>& retirements);
// By that copy, a sentence for each such backend of `config`.
std::vector<std::string> recall_retirements(const Config& config);

}  // namespace strewfs

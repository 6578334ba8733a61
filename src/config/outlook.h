#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "pool/space_account.h"

namespace strewfs {

// What a new volume on a config's backends would have room for. It goes by each `capacity` and by
// the free space of local disks, and contacts no server or remote mount.
class Outlook {
 public:
  // `config` must outlive this.
  explicit Outlook(const Config& config);

  // In written bytes, if all are under `policy`. Nothing if no limit is known.
  std::optional<std::uint64_t> storable_bytes(const Policy& policy) const;
  // The same in words, with what it rests on.
  std::string describe(const Policy& policy) const;

 private:
  const Config& config_;
  std::vector<SpaceFigures> figures_;  // of each backend
};

}  // namespace strewfs

#pragma once

#include <string>
#include <vector>

#include "daemon/open_volume.h"

namespace strewfs {

struct Recovery {
  bool had_quorum = false;  // then nothing is changed
  std::vector<std::string> survivors;
  std::vector<std::string> lost;
  Timestamp last_commit;
  // So many are lost that they alone could have acknowledged a later commit.
  bool may_lack_commits = false;
};

// Makes the backends that `config` reaches the only members of a volume that has no quorum.
Recovery recover_volume(Config config, const OpenOptions& options, bool dry_run,
                        const Environment& environment = {});

}  // namespace strewfs

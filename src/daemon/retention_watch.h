#pragma once

#include <map>
#include <memory>

#include "backends/versions.h"
#include "base/mutex.h"
#include "daemon/status.h"
#include "pool/member.h"

namespace strewfs {

// Which backends keep versions that outlast someone with their credentials. It asks only for a
// report, so an idle mount pays nothing. Thread-safe.
class RetentionWatch {
 public:
  // Asks the online members whose answer is out of date. An answer that comes after `deadline` is
  // kept for a later report.
  void look(const Members& members, Clock& clock, Instant deadline);
  // Fills in each backend's retention, and whether the volume outlasts ransomware.
  void add_to(Status& status, const Members& members, int spare_key_shares) const;

 private:
  struct Finding {
    Retention retention = Retention::kUnknown;
    Instant due = Instant::min();
  };
  // Shared with calls, which may outlive the watch.
  struct Findings {
    Mutex mutex;
    std::map<const Member*, Finding> by_member GUARDED_BY(mutex);
  };

  const std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
};

}  // namespace strewfs

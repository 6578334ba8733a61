#include "cli/verbs.h"

namespace strewfs {

std::vector<Verb> all_verbs() {
  return {
      init_verb(),   mount_verb(),   unmount_verb(), sync_verb(), check_config_verb(),
      status_verb(), explain_verb(), bench_verb(),   cost_verb(),
  };
}

}  // namespace strewfs

#include "cli/verbs.h"

namespace strewfs {

std::vector<Verb> all_verbs() {
  return {
      check_config_verb(),
      bench_verb(),
  };
}

}  // namespace strewfs

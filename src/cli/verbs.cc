#include "cli/verbs.h"

namespace strewfs {

std::vector<Verb> all_verbs() {
  return {};
}

}  // namespace strewfs

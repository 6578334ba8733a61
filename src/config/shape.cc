#include "config/shape.h"

#include <algorithm>

namespace strewfs {

Coding GivenShape::fill_in(Coding coding, int backend_count) const {
  const int room = backend_count - coding.parity;
  const SecrecyRule rule = traits_of(coding.scheme).secrecy_rule;
  if (rule == SecrecyRule::kNone) {
    coding.secrecy = secrecy.value_or(0);
    coding.data = data.value_or(std::max(room, 1));
  } else if (rule == SecrecyRule::kExtraShares) {
    coding.secrecy = secrecy.value_or(1);
    coding.data = data.value_or(std::max(room - coding.secrecy, 1));
  } else {
    coding.data = data.value_or(std::max(room, 2));
    coding.secrecy = secrecy.value_or(coding.data - 1);
  }
  return coding;
}

bool GivenShape::fits(const Coding& coding, int backend_count) const {
  const Coding whole = fill_in(coding, backend_count);
  return whole.share_count() <= backend_count && !find_flaw(whole);
}

}  // namespace strewfs

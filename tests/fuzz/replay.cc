// Runs a target without libFuzzer: every seed must be taken, and every cut or changed copy of one
// must be taken or refused.
#include "base/log.h"
#include "tests/fuzz/target.h"

namespace {

bool is_taken(std::string_view input) {
  try {
    strewfs::fuzz::parse(input);
    return true;
  } catch (const strewfs::Error&) {
    return false;
  }
}

}  // namespace

int main() {
  using namespace strewfs;
  log::set_level(log::Level::kOff);
  int refused = 0;
  for (const std::string& seed : fuzz::seeds()) {
    fuzz::parse(seed);
    for (std::size_t place = 0; place < seed.size(); ++place) {
      std::string changed = seed;
      changed[place] ^= static_cast<char>(1 << place % 8);
      refused += is_taken(changed) ? 0 : 1;
      refused += is_taken(seed.substr(0, place)) ? 0 : 1;
    }
  }
  fmt::print("{} damaged inputs were refused\n", refused);
  return refused > 0 ? 0 : 1;
}

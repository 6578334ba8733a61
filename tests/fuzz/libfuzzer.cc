// libFuzzer's way into a target.
#include <cstdlib>

#include "base/file.h"
#include "base/log.h"
#include "tests/fuzz/target.h"

// Puts the target's seeds into the corpus that $STREWFS_CORPUS names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace strewfs;
  log::set_level(log::Level::kOff);
  const char* corpus = std::getenv("STREWFS_CORPUS");
  if (corpus == nullptr) return 0;
  for (int number = 0; const std::string& seed : fuzz::seeds()) {
    replace_file(fmt::format("{}/seed-{}", corpus, number++), as_bytes(seed));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    strewfs::fuzz::parse(strewfs::as_text({data, size}));
  } catch (const strewfs::Error&) {
    // A refusal is a right answer.
  }
  return 0;
}

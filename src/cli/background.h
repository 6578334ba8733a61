#pragma once

#include "base/file.h"

namespace strewfs {

// How a daemon tells whoever started it that it is ready.
class Readiness {
 public:
  // Stays in the foreground.
  Readiness() = default;

  // Returns in a child alone; call it before any thread starts. The parent waits, and exits with 0
  // at `announce` or else as the child does. Until then the child keeps the terminal, for prompts
  // and errors.
  static Readiness fork_to_background();

  // Also tells systemd, if that is waiting.
  void announce();

 private:
  Descriptor parent_;
};

}  // namespace strewfs

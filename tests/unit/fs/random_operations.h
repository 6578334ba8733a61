#pragma once

#include <cstdint>
#include <random>
#include <stdexcept>
#include <string>

#include "tests/unit/fs/model.h"

namespace strewfs {

// Vfs did not do as the model did.
struct Disagreement : std::logic_error {
  using std::logic_error::logic_error;
};

// Rules that the operations' few names run into often: `usual` for "/" and "/b/c", `other` for
// "/b" and "/a/b".
PolicySet interleaved_policies(const Policy& usual, const Policy& other);

// Draws file operations from a seed, sound ones and ones that must be refused.
class RandomOperations {
 public:
  explicit RandomOperations(std::uint64_t seed) : random_(seed) {}

  // Does one operation to both, and returns it in words. Throws Disagreement if their answers
  // differ. If Vfs fails for another reason than POSIX gives, that Error passes through and the
  // model stays as it was.
  std::string step(Vfs& vfs, Model& model);

  // Once policies have changed, extents of the old coding are not shared, as the model cannot know.
  void allow_refusals_to_share() { may_refuse_to_share_ = true; }

  // From 0 up to but not including `bound`; the same with every standard library.
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

 private:
  class Draw;

  std::mt19937_64 random_;
  bool may_refuse_to_share_ = false;
};

// Throws Disagreement unless all that can be seen is equal, deleted files that are held included.
void compare(Vfs& vfs, const Model& model);

}  // namespace strewfs

#pragma once

#include <optional>

#include "coding/schemes/scheme.h"

namespace strewfs {

// What a policy's entry says of its data and secrecy. The rest follows from the count of backends.
struct GivenShape {
  std::optional<int> data;
  std::optional<int> secrecy;

  // `coding` with both filled in. Where the backends are too few, `data` is the least that the
  // scheme takes, so that a refusal can count the backends that are missing.
  Coding fill_in(Coding coding, int backend_count) const;
  // Whether that coding can be used on so many backends.
  bool fits(const Coding& coding, int backend_count) const;
};

}  // namespace strewfs

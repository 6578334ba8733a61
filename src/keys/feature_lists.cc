#include "keys/feature_lists.h"

#include <fmt/ranges.h>

#include "base/text.h"

namespace strewfs {
namespace {

std::string describe_unknown(const std::vector<std::string>& features) {
  return fmt::format("{} \"{}\", which this program does not know",
                     features.size() == 1 ? "the feature" : "the features",
                     printable(fmt::to_string(fmt::join(features, "\", \""))));
}

}  // namespace

std::optional<Error> Features::reading_ban() const {
  if (to_read.empty()) return std::nullopt;
  return Error(Fault::kFailed, fmt::format("the volume cannot be read: it uses {}; upgrade strewfs",
                                           describe_unknown(to_read)));
}

std::optional<Error> Features::writing_ban() const {
  if (!to_read.empty() || to_write.empty()) return reading_ban();
  return Error(Fault::kFailed,
               fmt::format("the volume cannot be written: it uses {}; upgrade strewfs, or mount "
                           "with -o ro",
                           describe_unknown(to_write)));
}

}  // namespace strewfs

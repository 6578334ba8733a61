#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strewfs {

// A text file in UTF-8 or UTF-16, as UTF-8 with no byte order mark. Nothing if it starts as UTF-16
// and then is not.
std::optional<std::string> decode_text(std::string_view bytes);

}  // namespace strewfs

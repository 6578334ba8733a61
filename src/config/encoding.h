#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strewfs {

// A text file as an editor saved it, in UTF-8 with no byte order mark and with LF line ends.
// Nothing if it starts as UTF-16 or UTF-32 and then is not.
std::optional<std::string> decode_text(std::string_view bytes);

}  // namespace strewfs

#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "crypto/key.h"
#include "crypto/random.h"

// X25519 key pairs, for sealing a message to someone whose private half is not at hand. Any key
// can serve as a private half.
namespace strewfs {

using PublicHalf = std::array<std::uint8_t, 32>;

PublicHalf public_half_of(const Key& private_half);

// The public half of a pair that is drawn for this message, then an envelope under the key on which
// the two pairs agree. It does not show who sealed it.
std::string seal_to(const PublicHalf& recipient, std::string_view label, std::string_view plain,
                    Random& random);
std::optional<std::string> open_sealed(const Key& private_half, std::string_view label,
                                       std::string_view sealed);

}  // namespace strewfs

#pragma once

#include "config/setting.h"
#include "crypto/signature.h"

namespace strewfs {

// Reads the key files that the `signature` section names.
SignatureKey read_signature(const Setting& section);

}  // namespace strewfs

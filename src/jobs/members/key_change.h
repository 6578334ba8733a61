#pragma once

#include <optional>

#include "config/config.h"
#include "jobs/metadata.h"
#include "volume/reshare.h"

// Each plans a new generation of the key for `reshare_key`, or throws why there must be none.
namespace strewfs {

// With the secrecy that `edited` gives, or else the largest that survives every policy's parity.
Reshare plan_reshare(Metadata& metadata, const Config& edited);

// With nothing, the passphrase is dropped.
Reshare plan_passphrase(Metadata& metadata, const std::optional<StretchedPassphrase>& passphrase);

}  // namespace strewfs

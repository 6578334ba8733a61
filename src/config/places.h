#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace strewfs {

// Refuses backends that overlap one another, the state directory, the cache or the passphrase
// file. `top` is the text that `config` was read from.
void check_places(const Config& config, const Setting& top);

}  // namespace strewfs

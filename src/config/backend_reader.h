#pragma once

#include <string>

#include "backends/options.h"
#include "config/prices.h"
#include "config/setting.h"

namespace strewfs {

// From `URL` or `{url: URL, ...}`. Reads the files that hold its secrets.
BackendOptions read_backend(const Setting& entry);
Prices read_prices(const Setting& entry);

// A path, or a name that compares like one: backends overlap if one's place lies in the other's.
std::string place_of(const BackendOptions& options);

}  // namespace strewfs

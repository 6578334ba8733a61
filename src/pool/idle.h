#pragma once

#include "base/clock.h"

// What an idle mount may ask of each backend: at most three requests in any minute.
//
//   two polls   a writer lists the leases, a reader the log, and either an offline member's markers
//   one glance  for `status`, or for the backend's space
//
// The intervals are a little longer than a half and a whole minute, so that a slow request does not
// share a minute with too many others.
namespace strewfs {

constexpr int kIdleRequestsPerMinute = 3;
constexpr Duration kIdlePollInterval = std::chrono::seconds(32);
constexpr Duration kIdleGlanceInterval = 2 * kIdlePollInterval;

}  // namespace strewfs

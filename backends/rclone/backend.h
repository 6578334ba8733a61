#pragma once

#include <memory>

#include "backends/http/client.h"
#include "backends/http/protocol.h"
#include "backends/options.h"

// A folder on any remote of the user's rclone. Each such backend has a child `rclone rcd`, the only
// one of rclone's servers that caches no listing and answers an upload once the provider has it.
//
//   backend      each step of a Backend, as commands of rclone's remote control
//   channel      gets those to a living child, and watches uploads for progress
//   process      one child, from its fork to its end
//   complaints   what rclone's errors mean
//   remotes      what rclone's config file says, for those who may not touch a backend
//
// rclone makes any folder that it lacks, and takes a gateway's 404 for an absent file. So, as with
// a directory, a place without a marker is offline: nothing is stored there or called absent.
namespace strewfs {

std::unique_ptr<http::Protocol> make_protocol(const RcloneOptions& options,
                                              const http::ClientOptions& client, Clock& clock);

}  // namespace strewfs

#pragma once

#include "control/protocol.h"

// What a running volume can be asked. A result is what the verb prints for --json.
namespace strewfs {

class Daemon;

struct Command {
  Daemon& daemon;
  bool mounted;
  const Json& request;
  ProgressSink progress;
};

Json run_command(const Command& command);

Json status_command(const Command& command);
Json explain_command(const Command& command);

}  // namespace strewfs

#pragma once

#include "cli/verb.h"

// Each is defined in the file of its name.
namespace strewfs {

Verb init_verb();
Verb mount_verb();
Verb unmount_verb();
Verb sync_verb();
Verb check_config_verb();
Verb status_verb();
Verb explain_verb();
Verb bench_verb();
Verb cost_verb();

}  // namespace strewfs

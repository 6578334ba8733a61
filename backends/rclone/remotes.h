#pragma once

#include "backends/options.h"

namespace strewfs::rclone {

// `place` with the config file that rclone would use, if it names none, and with what that file
// says of its remote. Runs no program. Whatever is wrong with the file is left for rclone to find.
RcloneOptions look_up(RcloneOptions place);

// Whether the provider may take only a few new files a second, as Drive does. In doubt it may.
bool takes_few_new_files(const RcloneOptions& place);

}  // namespace strewfs::rclone

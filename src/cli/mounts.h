#pragma once

#include <optional>
#include <string>

#include "control/socket.h"

// The strewfs mounts of this machine.
namespace strewfs {

// The mount point that the resolved `path` lies in or at.
std::optional<std::string> find_mount_point(const std::string& path);

// The config file of VOLUME, which is that file or a mount point.
std::string config_of(const std::string& volume);

// Its daemon has died, and left it behind.
bool is_dead_mount(const std::string& mount_point);

// Throws if the daemon cannot be reached.
Connection connect_to_mount(const std::string& mount_point);

// To a daemon that was given the config at this resolved path, and has mounted it in that way.
// That takes neither the file's contents nor the environment.
std::optional<Connection> connect_to_mount_of(const std::string& config_path, bool read_only);

// `lazily`: also while it is in use.
void detach_mount(const std::string& mount_point, bool lazily);

// Detaches it. False if the filesystem lives on, in a bind mount or another mount namespace.
bool end_mount(const std::string& mount_point);

}  // namespace strewfs

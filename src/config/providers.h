#pragma once

#include <string>
#include <vector>

#include "base/mount_table.h"
#include "config/config.h"
#include "config/setting.h"

// Backends at one *provider* fail together, and one party sees them all. So they count as one: in a
// stripe, in the key's split, in a quorum and in every report. They are those that have in common
//
//   - a remote host, or a cloud that has a host for each region or account,
//   - an rclone remote, or a network share that is mounted here, or
//   - a `provider` key, which names another backend, a host, or anything else.
//
// Loopback servers and local directories stand in for providers in trials, and may lead anywhere.
// They count separately, and the reports say what they share.
namespace strewfs {

// Who holds a place, from wide to narrow: "DOMAIN/HOST", or a directory's path with links followed.
std::string holder_of(const BackendOptions& options);

// Whether the link-free `path` is served by another machine or program.
bool is_on_remote_mount(const std::vector<MountedFilesystem>& table, const std::string& path);

// Fills in each backend's Hosting. `entries` are their settings, in the same order.
void read_hosting(std::vector<BackendConfig>& backends, const std::vector<Setting>& entries);

// Of the backends with these names, or of all if there are none.
int count_providers(const Config& config, const std::vector<std::string>& names = {});

// The providers of a volume that has `member_count` backends. Each that the config does not list
// counts as one.
int providers_among(const Config& config, std::size_t member_count);

// 'backends "a" and "b" are at one provider (HOST)', and so on; empty if none are.
std::string describe_shared_providers(const Config& config);

// Sentences on all that backends have in common: a provider, a disk, or this machine.
std::vector<std::string> describe_sharing(const Config& config);

}  // namespace strewfs

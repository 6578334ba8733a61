#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/mount_table.h"
#include "config/config.h"
#include "config/setting.h"

// Whatever lies in a backend's directory goes to its provider. These checks keep all else out of
// there, by whichever name it is reached: links are followed, and bind mounts are seen through.
namespace strewfs {

// Refuses backends that overlap one another, the state directory, the cache, a file that holds a
// secret, or the file that this process prints to. `top` is the text that `config` was read from.
void check_places(const Config& config, const Setting& top);

// Throws kUsage if a backend of `config`, or a file that one needs, lies in a mount of the config
// file `mounted`, or in a volume that is itself stored there. Its daemon would wait for itself.
void check_apart_from_mounts(const Config& config, const std::string& mounted);

// The files that the backends' credentials and certificates are read from.
std::vector<std::string> files_of_backends(const Setting& top);

// The local backends of a config, as they lay when this was made.
class BackendDirectories {
 public:
  explicit BackendDirectories(const Config& config);

  // The name of the backend that the absolute, link-free `path` is or lies in.
  std::optional<std::string> holder_of(const std::string& path) const;

 private:
  std::vector<MountedFilesystem> mounts_;
  std::vector<std::pair<std::string, std::string>> paths_;  // each name, with its link-free path
};

}  // namespace strewfs

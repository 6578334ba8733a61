#include "cli/past_arguments.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/mounts.h"
#include "config/moment.h"
#include "config/paths.h"

namespace strewfs {

Json moment_in(const Arguments& arguments, std::string_view flag) {
  const Timestamp time = parse_moment(arguments.value(flag), system_clock().calendar());
  return Json::array({time.seconds, time.nanoseconds});
}

std::optional<PathInMount> find_entry_in_mount(const std::string& path) {
  if (path.empty()) return std::nullopt;  // an unset variable must not mean the whole folder
  const std::filesystem::path typed(path);
  const std::string parent = follow_links((typed.parent_path() / ".").string());
  const bool keeps_link = typed.has_filename() && find_mount_point(parent);
  const std::string resolved =
      keeps_link ? absolute_path(typed.filename().string(), parent) : follow_links(path);
  const std::optional<std::string> mount_point = find_mount_point(resolved);
  if (!mount_point) return std::nullopt;
  return PathInMount{*mount_point,
                     resolved == *mount_point ? "/" : resolved.substr(mount_point->size())};
}

PathInMount locate_entry(const std::string& path) {
  std::optional<PathInMount> found = find_entry_in_mount(path);
  if (!found) fail(Fault::kUsage, "\"{}\" is not in a mounted strewfs folder", printable(path));
  return std::move(*found);
}

}  // namespace strewfs

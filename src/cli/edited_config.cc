#include "cli/edited_config.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "cli/target.h"
#include "config/encoding.h"
#include "config/yaml_tree.h"

namespace strewfs {

Json with_edited_config(Json request, const std::string& volume) {
  const std::string path = config_path_of(volume);
  request["config"] = to_hex(as_bytes(path));
  const Secret text(decode_text(read_file(path, kMaxConfigBytes)).value_or(""));
  Json& variables = request["variables"] = Json::object();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    const bool is_used = name.starts_with("AWS_") ||
                         text.reveal().find(fmt::format("${{{}}}", name)) != std::string_view::npos;
    if (is_used && assignment.size() > name.size() + 1) {
      variables[to_hex(as_bytes(name))] = to_hex(as_bytes(assignment.substr(name.size() + 1)));
    }
  }
  return request;
}

}  // namespace strewfs

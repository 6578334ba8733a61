// The commands on what this machine keeps.

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "control/commands.h"
#include "daemon/daemon.h"

namespace strewfs {
namespace {

std::string pinned_path_in(const Command& command) {
  std::string path(as_text(from_hex(command.request.value("path", "")).value_or(Bytes())));
  if (!path.starts_with('/')) fail(Fault::kUsage, "a pin needs a path from the volume's root");
  command.daemon.vfs().await_catalog();
  return path;
}

}  // namespace

Json pin_command(const Command& command) {
  const std::string path = pinned_path_in(command);
  return {{"path", printable(path)},
          {"size_bytes", command.daemon.pins().pin(path, command.progress)}};
}

Json unpin_command(const Command& command) {
  const std::string path = pinned_path_in(command);
  return {{"path", printable(path)},
          {"removed_pins", command.daemon.pins().unpin(path, command.progress)}};
}

void add_pins_to_status(const Command& command, Json& report) {
  const PinStatus status = command.daemon.pins().status();
  report["pinned_bytes"] = status.list.size_bytes;
  report["pinned_missing_bytes"] = status.list.missing_bytes;
  report["pins_current"] = status.is_current || status.list.pins.empty();
  Json& pins = report["pins"] = Json::array();
  for (const Pin& pin : status.list.pins) {
    pins.push_back({{"path", printable(pin.path)},
                    {"size_bytes", pin.size_bytes},
                    {"exists", pin.inode != InodeId::kNone}});
  }
  if (!status.problem.empty()) report["notes"].push_back(printable(status.problem));
}

}  // namespace strewfs

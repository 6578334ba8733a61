#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/mounts.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "config/paths.h"

namespace strewfs {
namespace {

void store_everything(const std::string& mount_point) {
  try {
    run_on_mount(mount_point, {{"command", "sync"}});
  } catch (const Error& error) {
    fail(Fault::kFailed,
         "{} stays mounted, since not everything is stored: {}; try again once that is mended, or "
         "use `umount` or, under `durability: local`, --later; both keep the rest in the journal "
         "for the next mount",
         mount_point, error.what());
  }
}

ExitCode run_unmount(const Arguments& arguments) {
  const std::string mount_point = require_mount_point(arguments.value("DIR"));
  if (mount_point != follow_links(arguments.value("DIR"))) {
    fail(Fault::kUsage, "{} is not the mount point; {} is", arguments.value("DIR"), mount_point);
  }
  if (is_dead_mount(mount_point)) {
    log::warning("its daemon had died; the next mount goes on from its journal");
    detach_mount(mount_point, true);
    return ExitCode::kFine;
  }
  const bool is_for_later = arguments.has("--later");
  if (!is_for_later) store_everything(mount_point);
  Connection daemon = connect_to_mount(mount_point);
  send_request(daemon, {{"command", "await-exit"}, {"later", is_for_later}});
  await_answer(daemon);
  if (!end_mount(mount_point)) {
    fail(Fault::kFailed,
         "{} is unmounted, but a bind mount or a container still holds the volume and may write "
         "to it; unmount that too, so that the daemon stores the rest and lets go",
         mount_point);
  }
  await_answer(daemon);
  return ExitCode::kFine;
}

}  // namespace

Verb unmount_verb() {
  return {"unmount",
          "Store everything, then unmount",
          {{"DIR", "The mount point"},
           {"--later", "Leave what is not stored in the journal, for the next mount"}},
          run_unmount};
}

}  // namespace strewfs

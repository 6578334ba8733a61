#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/mounts.h"
#include "cli/verbs.h"
#include "config/describe.h"
#include "daemon/open_volume.h"

namespace strewfs {
namespace {

// The file is claimed first and filled last, so that a failure leaves neither it nor a volume.
VolumeId initialise_with_new_config(const Config& config, const std::string& text) {
  const Descriptor file = open_file(config.path, O_WRONLY | O_CREAT | O_EXCL);
  VolumeId id;
  try {
    id = initialise_volume(config, {});
  } catch (const Error&) {
    unlink(config.path.c_str());
    throw;
  }
  write_fully(file.get(), as_bytes(fmt::format("volume: \"{}\"\n\n{}", to_hex(id), text)));
  sync_file(file.get(), config.path);
  return id;
}

ExitCode run_init(const Arguments& arguments) {
  const std::string path = arguments.value("CONFIG");
  const bool writes_config = arguments.has("BACKEND");
  if (writes_config && access(path.c_str(), F_OK) == 0) {
    fail(Fault::kUsage, "{} exists already; name a new file, or leave out the backends to use it",
         path);
  }
  const std::string text = writes_config ? draft_config(arguments.values("BACKEND")) : "";
  const Config config = writes_config ? parse_config(text, resolve_path(path)) : load_config(path);
  const VolumeId id =
      writes_config ? initialise_with_new_config(config, text) : initialise_volume(config, {});

  fmt::print("Made volume {}.\n\n{}\n", to_hex(id), describe_config(config));
  if (!writes_config) {
    fmt::print("To pin it on every machine, add this line to the config:\n  volume: {}\n",
               to_hex(id));
  }
  fmt::print("Mount it with:\n  strewfs mount {} DIR\n", printable(path));
  return ExitCode::kFine;
}

}  // namespace

Verb init_verb() {
  return {"init",
          "Make a new volume",
          {{"CONFIG", "The config file; it is written if backends are given"},
           {"[BACKEND...]", "Directories or URLs to spread the volume over"}},
          run_init};
}

}  // namespace strewfs

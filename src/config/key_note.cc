#include "config/key_note.h"

#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"

namespace strewfs {

std::optional<KeyNote> recall_key_note(const Config& config) {
  try {
    const auto note = from_wire<KeyNote>(read_file(config.state_dir + "/protection", kKiB));
    if (config.volume.value_or(note.volume) == note.volume) return note;
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return std::nullopt;
}

void keep_key_note(const Config& config, const KeyNote& note) {
  if (recall_key_note(config) == note) return;
  try {
    make_directories(config.state_dir);
    replace_file(config.state_dir + "/protection", as_bytes(to_wire(note)));
  } catch (const Error& error) {
    log::debug("cannot note how the key is protected: {}", error.what());
  }
}

}  // namespace strewfs

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/config.h"

namespace strewfs {

// How the volume's key was protected when this machine last saw it. A config only asks for a
// protection; with this note, `check-config` can tell what the volume has, and contact nobody.
struct KeyNote {
  std::array<std::uint8_t, 16> volume{};
  std::uint32_t backend_count = 0;
  std::uint32_t secrecy = 0;
  bool has_passphrase = false;
  bool is_signed = false;
  std::uint32_t share_count = 0;  // of the key; 0 stands for one for each backend

  bool operator==(const KeyNote&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.volume, self.backend_count, self.secrecy, self.has_passphrase, self.is_signed);
    if (wire.has_more()) wire(self.share_count);
  }
};

// Nothing if there is none, or it is damaged, or the config pins another volume.
std::optional<KeyNote> recall_key_note(const Config& config);
// A failure is only logged.
void keep_key_note(const Config& config, const KeyNote& note);

}  // namespace strewfs

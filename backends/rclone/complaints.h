#pragma once

#include <cstdint>
#include <string_view>

#include "backends/options.h"

// What rclone's complaints mean. It has no codes for them, so they are known by their words. Those
// are never repeated: they can quote a signed URL, or a server's reply with a token in it.
namespace strewfs::rclone {

enum class Cause : std::uint8_t {
  kUnknown,
  kEncryptedConfig,
  kBadConfig,
  kNoSuchRemote,
  kBadName,
  kPathIsFile,
  kCertificate,
  kHostKey,
  kUnreachable,
  kExpiredToken,
  kFull,
  kThrottled,
  kRefusedLogin,
  kForbidden,
};

Cause cause_of(std::string_view complaint);

// Throws what `cause` means for `place`, with the mend. An unknown one is a PassingError that
// begins with `event`, such as "rclone cannot list log".
[[noreturn]] void report(Cause cause, const RcloneOptions& place, std::string_view event);

}  // namespace strewfs::rclone

#include "backends/rclone/complaints.h"

#include <algorithm>
#include <array>

#include "backends/retry.h"
#include "base/text.h"

namespace strewfs::rclone {
namespace {

constexpr Duration kThrottledPause = std::chrono::seconds(2);

struct Sign {
  Cause cause;
  std::string_view phrases;  // in lower case, with | between them
};

// The first that fits counts. So a token that could not be renewed for lack of a network is not
// called expired, and Drive's 403 for a full or throttled account is not called forbidden.
constexpr auto kSigns = std::to_array<Sign>({
    {Cause::kEncryptedConfig, "decrypt configuration|password command failed|password-command"},
    {Cause::kBadConfig, "failed to load config file|didn't find backend called"},
    {Cause::kNoSuchRemote, "didn't find section in config file"},
    {Cause::kBadName, "config name contains invalid characters|config name starts with"},
    {Cause::kPathIsFile, "is a file not a directory"},
    {Cause::kCertificate, "x509: "},
    {Cause::kHostKey, "knownhosts: "},
    {Cause::kUnreachable,
     "connection refused|no such host|network is unreachable|no route to host|dial tcp"},
    {Cause::kExpiredToken,
     "invalid_grant|token expired and there's no refresh token|empty token found|"
     "expired_access_token|invalid_access_token|invalidauthenticationtoken|invalid_client|"
     "unauthorized_client|cannot fetch token: 400|cannot fetch token: 401"},
    {Cause::kFull,
     "no space left on device|disk quota exceeded|: 507 |insufficient_space|"
     "insufficientstorage|storagequotaexceeded|quotalimitreached|storage_limit_exceeded|"
     "storage cap exceeded|xminiostoragefull"},
    {Cause::kThrottled,
     ": 429 |too many requests|too_many_|ratelimitexceeded|activitylimitreached|slowdown: "},
    {Cause::kRefusedLogin,
     ": 401 |error 401|code: 401|unable to authenticate|invalidaccesskeyid|"
     "signaturedoesnotmatch|authenticationfailed|530 login"},
    {Cause::kForbidden,
     ": 403 |error 403|code: 403|accessdenied|permission denied|read-only file system"},
});

// One word for a shell.
std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : printable(text)) {
    word += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  }
  return word + "'";
}

// A command that the user can paste.
std::string command(const RcloneOptions& place, std::string_view verb, std::string_view word = {}) {
  std::string text = fmt::format("`rclone {}", verb);
  if (!place.config_file.empty()) text += " --config " + shell_word(place.config_file);
  if (!word.empty()) text += (word.starts_with('-') ? " -- " : " ") + shell_word(word);
  return text + "`";
}

}  // namespace

Cause cause_of(std::string_view complaint) {
  // A server's status may also stand at either end.
  const std::string words = ": " + to_lower(complaint) + " ";
  const auto is_said = [&](std::string_view phrase) {
    return words.find(phrase) != std::string::npos;
  };
  for (const Sign& sign : kSigns) {
    if (std::ranges::any_of(split(sign.phrases, '|'), is_said)) return sign.cause;
  }
  return Cause::kUnknown;
}

void report(Cause cause, const RcloneOptions& place, std::string_view event) {
  const std::string remote = fmt::format("\"{}\"", printable(place.remote));
  const std::string look = command(place, "lsf", place.remote + ":" + place.path);
  const std::string edit = command(place, "config");
  switch (cause) {
    case Cause::kEncryptedConfig:
      throw LoginRefused(
          "rclone's config is encrypted, and its password is missing or wrong; start strewfs with "
          "RCLONE_CONFIG_PASS or RCLONE_PASSWORD_COMMAND set");
    case Cause::kBadConfig:
      fail(Fault::kDenied, "rclone cannot use its config; {} says why", look);
    case Cause::kNoSuchRemote:
      fail(Fault::kDenied,
           "rclone has no remote {}{}; {} shows those it has, {} makes one, and rclone_config "
           "names another config file",
           remote, place.base_remote == place.remote ? "" : ", or none that it leads to",
           command(place, "listremotes"), edit);
    case Cause::kBadName:
      fail(Fault::kDenied, "this rclone takes no remote named {}; rename it, or update rclone",
           remote);
    case Cause::kPathIsFile:
      fail(Fault::kDenied, "{} is a file on the rclone remote {}; name a folder",
           printable(place.path), remote);
    case Cause::kCertificate:
      fail(Fault::kDenied,
           "rclone does not trust the certificate of the remote {}; check this machine's clock, or "
           "name the authority in ca_file",
           remote);
    case Cause::kHostKey:
      fail(Fault::kDenied, "the host key of the rclone remote {} is unknown or has changed; see {}",
           remote, look);
    case Cause::kUnreachable:  // not retried: a read does better to turn to other shares at once
      fail(Fault::kUnavailable, "rclone cannot reach the remote {}; check the network, and try {}",
           remote, look);
    case Cause::kExpiredToken:
      throw LoginRefused(fmt::format(
          "the token of the rclone remote {} has expired or was revoked; log in again with {}",
          remote, command(place, "config reconnect", place.base_remote + ":")));
    case Cause::kFull:
      fail(Fault::kFull, "out of space or quota on the rclone remote {}", remote);
    case Cause::kThrottled:
      throw PassingError(fmt::format("the rclone remote {} asks for fewer requests", remote),
                         kThrottledPause);
    case Cause::kRefusedLogin:
      throw LoginRefused(
          fmt::format("the credentials of the rclone remote {} were refused; correct them with {}",
                      remote, edit));
    case Cause::kForbidden:
      fail(Fault::kDenied,
           "access to the rclone remote {} is denied; check its credentials and their permissions",
           remote);
    case Cause::kUnknown:
      break;
  }
  throw PassingError(fmt::format("{}; {} may say why", event, look));
}

}  // namespace strewfs::rclone

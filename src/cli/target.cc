#include "cli/target.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/mounts.h"
#include "control/commands.h"
#include "daemon/daemon.h"

namespace strewfs {
namespace {

Json ask(Connection connection, const Json& request) {
  ProgressLine progress;
  send_request(connection, request);
  return await_answer(connection, progress.sink());
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

ProgressLine::~ProgressLine() {
  if (shown_) std::fputs("\r\033[K", stderr);
}

ProgressSink ProgressLine::sink() {
  return [this](const std::string& text) {
    shown_ = isatty(STDERR_FILENO) != 0;
    if (shown_) fmt::print(stderr, "\r\033[K{}", printable(text));
  };
}

std::vector<Parameter> with_overrides(std::vector<Parameter> parameters) {
  parameters.push_back({"--allow-weaker", "Let the config protect a directory less than before"});
  parameters.push_back(
      {"--accept-rollback", "Go on from a state older than this machine has seen"});
  parameters.push_back({"--break-lease", "Take over from a writer that is gone"});
  return parameters;
}

OpenOptions open_options(const Arguments& arguments, OpenOptions::Access access) {
  return {.access = access,
          .allow_weaker = arguments.has("--allow-weaker"),
          .accept_rollback = arguments.has("--accept-rollback"),
          .break_lease = arguments.has("--break-lease")};
}

OpenOptions administration_options(const Arguments& arguments) {
  using Access = OpenOptions::Access;
  OpenOptions options =
      open_options(arguments, arguments.has("--dry-run") ? Access::kRead : Access::kWrite);
  options.keep_policies = true;
  return options;
}

std::string snapshot_in(const Arguments& arguments) {
  if (arguments.has("--snapshot") && arguments.value("--snapshot").empty()) {
    fail(Fault::kUsage, "--snapshot needs a name; see `strewfs snapshot list`");
  }
  return arguments.value("--snapshot");
}

Json run_on_mount(const std::string& mount_point, const Json& request) {
  return ask(connect_to_mount(mount_point), request);
}

Json run_on_volume(const std::string& volume, const Json& request, const OpenOptions& options,
                   const Environment& environment) {
  if (!is_regular_file(volume)) {
    const std::optional<std::string> mount_point = find_mount_point(resolve_path(volume));
    if (!mount_point) {
      fail(Fault::kUsage, "{} is neither a config file nor a mounted strewfs folder", volume);
    }
    return run_on_mount(*mount_point, request);
  }
  Config config = load_config(volume);
  if (auto connection = connect_to(StateDirectory(config.state_dir).control_address())) {
    return ask(std::move(*connection), request);
  }
  Daemon daemon(std::move(config), options, environment);
  daemon.start_timers();
  ProgressLine progress;
  Json result = run_command({daemon, false, request, progress.sink()});
  daemon.close();
  return result;
}

std::string config_path_of(const std::string& volume) {
  if (is_regular_file(volume)) return resolve_path(volume);
  const std::string path = run_on_volume(volume, {{"command", "config"}}, {})["path"];
  return std::string(as_text(from_hex(path).value_or(Bytes())));
}

std::string require_mount_point(const std::string& path) {
  std::optional<std::string> mount_point = find_mount_point(resolve_path(path));
  if (!mount_point) fail(Fault::kUsage, "{} is not in a mounted strewfs folder", path);
  return std::move(*mount_point);
}

std::string format_time(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm parts{};
  std::array<char, 64> text{};
  if (localtime_r(&time, &parts) == nullptr) return std::to_string(seconds);
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T %Z", &parts)};
}

void print_json(const Json& report) {
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace strewfs

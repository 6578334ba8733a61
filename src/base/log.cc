#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/syslog_sink.h>

#include <array>

#include "base/text.h"

namespace strewfs::log {
namespace {

spdlog::logger& logger() {
  // Never destroyed: a thread that a dead backend held may log while the process exits.
  static auto* const instance = [] {
    auto* made = new spdlog::logger("strewfs", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("strewfs: %l: %v");
    return made;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err, spdlog::level::off};
  return kLevels.at(static_cast<std::size_t>(level));
}

}  // namespace

void set_level(Level level) {
  logger().set_level(to_spdlog(level));
}

void send_to_syslog() {
  logger().sinks() = {
      std::make_shared<spdlog::sinks::syslog_sink_mt>("strewfs", LOG_PID, LOG_DAEMON, false)};
}

void write(Level level, std::string_view message) {
  if (logger().should_log(to_spdlog(level))) logger().log(to_spdlog(level), printable(message));
}

}  // namespace strewfs::log

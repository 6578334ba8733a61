#include "control/protocol.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxAnswerBytes = 256 * kMiB;
constexpr int kMaxDepth = 8;

Json parse(std::string_view line) {
  return Json::parse(
      line,
      [](int depth, Json::parse_event_t, Json&) {
        if (depth > kMaxDepth) fail(Fault::kUsage, "the control message is nested too deeply");
        return true;
      },
      false);
}

bool send(Connection& connection, const Json& message) {
  return connection.send_line(message.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

Json parse_request(std::string_view line) {
  Json request = parse(line);
  if (!request.is_object() || !request["command"].is_string()) {
    fail(Fault::kUsage, "a request must be a JSON object with a command");
  }
  return request;
}

void answer(Connection& connection, const std::function<Json(const ProgressSink&)>& work) {
  const ProgressSink progress = [&](const std::string& text) {
    if (connection.is_behind()) return;  // a stopped client must not hold up the job
    if (!send(connection, {{"progress", text}}))
      fail(Fault::kFailed, "the command was interrupted");
  };
  try {
    send(connection, {{"result", work(progress)}});
  } catch (const Error& error) {
    send(connection, {{"error", printable(error.what())}, {"fault", error.fault()}});
  } catch (const std::exception& error) {
    send(connection, {{"error", printable(error.what())}, {"fault", Fault::kFailed}});
  }
}

void send_request(Connection& connection, const Json& request) {
  send(connection, request);  // a failure shows when the answer is awaited
}

Json await_answer(Connection& connection, const ProgressSink& progress) {
  while (const std::optional<std::string> line = connection.receive_line(kMaxAnswerBytes)) {
    Json message = parse(*line);
    if (message.contains("result")) return std::move(message["result"]);
    if (!message.is_object()) message = Json::object();
    if (message["error"].is_string() && message["fault"].is_number_unsigned()) {
      throw Error(message.at("fault"), message.at("error"));
    }
    if (!message["progress"].is_string()) {
      fail(Fault::kFailed, "the daemon's answer makes no sense; mount again with this version");
    }
    if (progress) progress(message["progress"]);
  }
  fail(Fault::kFailed, "the daemon went away before it answered; see its log");
}

}  // namespace strewfs

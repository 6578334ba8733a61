#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "control/socket.h"

// A client sends one line of JSON, {"command": NAME, ...}. The daemon answers with any number of
// {"progress": TEXT}, then {"result": ...} or {"error": TEXT, "fault": NUMBER}.
namespace strewfs {

using Json = nlohmann::ordered_json;
// Is told how far a long command has come. It may throw, which ends the command.
using ProgressSink = std::function<void(const std::string&)>;

constexpr std::size_t kMaxRequestBytes = 64 * kKiB;

// Throws kUsage unless it is an object with a command. Paths travel in hex, since they are bytes.
Json parse_request(std::string_view line);

// Sends what `work` returns, or the error that it throws.
void answer(Connection& connection, const std::function<Json(const ProgressSink&)>& work);

void send_request(Connection& connection, const Json& request);
// Returns the result, or throws the daemon's error.
Json await_answer(Connection& connection, const ProgressSink& progress = nullptr);

}  // namespace strewfs

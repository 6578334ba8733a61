// What either end of the control socket may be sent, over a pair of sockets of our own. The first
// byte says which end reads it.
#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "control/protocol.h"
#include "tests/fuzz/target.h"

namespace strewfs::fuzz {
namespace {

constexpr std::size_t kMaxUnreadBytes = 16 * kKiB;  // so that sending never blocks

void serve(Connection& connection) {
  const std::optional<std::string> line = connection.receive_line(kMaxRequestBytes);
  if (!line) fail(Fault::kUsage, "no request");
  Json request = parse_request(*line);
  require(request.at("command").is_string());
  answer(connection, [&](const ProgressSink& progress) {
    progress(request.at("command"));
    return request;
  });
}

}  // namespace

void parse(std::string_view input) {
  if (input.empty() || input.size() > kMaxUnreadBytes) return;
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Descriptor sender(ends[0]);
  Connection receiver{Descriptor(ends[1])};
  write_fully(sender.get(), as_bytes(input.substr(1)));
  shutdown(sender.get(), SHUT_WR);
  if (input.starts_with('c')) {
    await_answer(receiver, [](const std::string&) {});
  } else {
    serve(receiver);
  }
}

std::vector<std::string> seeds() {
  return {
      "d{\"command\":\"explain\",\"path\":\"2f61\",\"more\":[1.5e3,null,{\"a\":\"\\u00e9\"}]}\n",
      "c{\"progress\":\"half\"}\n{\"result\":{\"state\":\"healthy\"}}\n",
      "c{\"result\":null}\n{\"error\":\"no quorum\",\"fault\":3}\n"};
}

}  // namespace strewfs::fuzz

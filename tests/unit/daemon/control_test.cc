// The daemon's end of a control connection, over a pair of sockets.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "control/protocol.h"

namespace strewfs {
namespace {

std::pair<Connection, Connection> connected_pair() {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  return {Connection(Descriptor(ends[0])), Connection(Descriptor(ends[1]))};
}

TEST(Control, AStoppedClientHoldsUpNoJobAndGetsItsAnswerLater) {
  auto [daemon, client] = connected_pair();
  answer(daemon, [](const ProgressSink& progress) {
    for (int i = 0; i < 20'000; ++i) progress(std::string(100, 'x'));
    return Json("done");
  });
  EXPECT_EQ(await_answer(client), "done");
}

TEST(Control, ALargeAnswerToAStoppedClientIsGivenUp) {
  auto [daemon, client] = connected_pair();
  EXPECT_FALSE(daemon.send_line(std::string(8 * kMiB, 'x')));
}

TEST(Control, AClientThatLeavesWithProgressUnreadEndsItsJob) {
  auto ends = connected_pair();
  bool finished = false;
  answer(ends.first, [&](const ProgressSink& progress) {
    for (int i = 0; i < 20'000; ++i) progress(std::string(100, 'x'));
    ends.second = Connection(Descriptor());
    progress("more");
    finished = true;
    return Json();
  });
  EXPECT_FALSE(finished);
}

}  // namespace
}  // namespace strewfs

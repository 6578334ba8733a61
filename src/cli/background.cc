#include "cli/background.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"

namespace strewfs {
namespace {

void notify_systemd() {
  const char* address = secure_getenv("NOTIFY_SOCKET");
  if (address == nullptr) return;
  sockaddr_un place{.sun_family = AF_UNIX};
  const std::size_t size = std::string_view(address).copy(place.sun_path, sizeof place.sun_path);
  if (place.sun_path[0] == '@') place.sun_path[0] = '\0';
  const Descriptor channel(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  constexpr std::string_view kReady = "READY=1";
  sendto(channel.get(), kReady.data(), kReady.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&place), offsetof(sockaddr_un, sun_path) + size);
}

[[noreturn]] void wait_for_child(pid_t child, const Descriptor& news) {
  std::array<std::uint8_t, 1> ready{};
  if (read_fully(news.get(), ready) == ready.size()) _exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  _exit(WIFEXITED(status) && WEXITSTATUS(status) != 0 ? WEXITSTATUS(status) : 1);
}

}  // namespace

Readiness Readiness::fork_to_background() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  const Descriptor news(ends[0]);
  Readiness readiness;
  readiness.parent_ = Descriptor(ends[1]);
  const pid_t child = fork();
  if (child < 0) fail_errno("cannot start the daemon");
  if (child == 0) return readiness;
  readiness.parent_ = {};
  wait_for_child(child, news);
}

void Readiness::announce() {
  notify_systemd();
  if (!parent_) return;
  setsid();
  log::send_to_syslog();
  const Descriptor nothing = open_file("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nothing.get(), stream);
  if (chdir("/") != 0) fail_errno("cannot leave the current directory");
  write_fully(parent_.get(), as_bytes("!"));
  parent_ = {};
}

}  // namespace strewfs

#include "cli/background.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace strewfs {
namespace {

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
  sd_notify(0, "READY=1");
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

#include "backends/rclone/process.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "backends/pacer.h"
#include "base/error.h"
#include "base/signals_blocked.h"

namespace strewfs::rclone {
namespace {

constexpr std::string_view kReadyWords = "Serving remote control on";
constexpr std::size_t kLastWordsBytes = 8 * kKiB;
// As a shell has them.
constexpr int kCannotRunCode = 126;
constexpr int kNotFoundCode = 127;

[[noreturn]] void fail_to_start(std::string_view action) {
  fail(Fault::kUnavailable, "cannot {} for rclone: {}", action, errno_text(errno));
}

void let_others_bind(const Descriptor& holder, bool is_allowed) {
  const int value = is_allowed ? 1 : 0;
  if (setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &value, sizeof value) != 0) {
    fail_to_start("keep a port");
  }
}

Descriptor hold_free_port() {
  Descriptor holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (!holder ||
      bind(holder.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    fail_to_start("find a port on 127.0.0.1");
  }
  let_others_bind(holder, true);
  return holder;
}

std::uint16_t port_of(const Descriptor& holder) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  require(getsockname(holder.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.sin_port);
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where nothing may be locked or allocated. A session of its own keeps
// the terminal's Ctrl-C from rclone, which the daemon still needs to store its data.
[[noreturn]] void become_rclone(pid_t parent, int output, char** arguments, char** variables) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent || setsid() < 0 ||
      chdir("/") != 0 || dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0 ||
      dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0) {
    _exit(kCannotRunCode);
  }
  closefrom(STDERR_FILENO + 1);
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execvpe(arguments[0], arguments, variables);
  _exit(errno == ENOENT || errno == EACCES ? kNotFoundCode : kCannotRunCode);
}

}  // namespace

Process::Process(const std::vector<std::string>& flags, std::vector<std::string> variables)
    : port_holder_(hold_free_port()),
      port_(port_of(port_holder_)),
      arguments_{"rclone", "rcd", fmt::format("--rc-addr=127.0.0.1:{}", port_)},
      variables_(std::move(variables)) {
  arguments_.insert(arguments_.end(), flags.begin(), flags.end());
  const SignalsBlocked blocked;
  keeper_ = std::thread([this] { keep(); });
}

Process::~Process() {
  stop();
  keeper_.join();
}

pid_t Process::pid() const {
  const Lock lock(mutex_);
  return pid_;
}

bool Process::has_ended() const {
  const Lock lock(mutex_);
  return is_stopped_ || ending_.has_value();
}

bool Process::await_ready(Instant deadline, Call& call, Clock& clock) {
  Lock lock(mutex_);
  while (!is_ready_ && !ending_ && !call.cancelled() && clock.now() < deadline) {
    changed_.wait_for(lock, kCancelPollInterval);
    call.note_progress();
  }
  return is_ready_ && !ending_;
}

Process::Ending Process::stop() {
  Lock lock(mutex_);
  is_stopped_ = true;
  if (pid_ != 0) kill(pid_, SIGKILL);
  while (!ending_) changed_.wait(lock);
  return *ending_;
}

void Process::keep() {
  pthread_setname_np(pthread_self(), "rclone-keeper");
  try {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start("make a pipe");
    const Descriptor output(ends[0]);
    const Descriptor exit = spawn(Descriptor(ends[1]));
    read_until_exit(output, exit);
  } catch (const std::exception& error) {
    const Lock lock(mutex_);
    ending_ = Ending{.how = error.what()};
  }
  reap();
}

// Returns a descriptor that is readable once the child has exited.
Descriptor Process::spawn(const Descriptor& output) {
  std::vector<char*> arguments = pointers_to(arguments_);
  std::vector<char*> variables = pointers_to(variables_);
  const pid_t parent = getpid();
  const Lock lock(mutex_);
  if (is_stopped_) fail(Fault::kUnavailable, "it was not needed any more");
  const pid_t child = fork();
  if (child < 0) fail_to_start("make a process");
  if (child == 0) become_rclone(parent, output.get(), arguments.data(), variables.data());
  pid_ = child;
  Descriptor exit(static_cast<int>(syscall(SYS_pidfd_open, child, 0)));
  if (!exit) fail_to_start("watch a process");
  return exit;
}

// The output's end does not show the exit, since rclone's own children may keep the pipe open.
void Process::read_until_exit(const Descriptor& output, const Descriptor& exit) {
  std::array<pollfd, 2> watched{{{output.get(), POLLIN}, {exit.get(), POLLIN}}};
  std::array<char, 64 * kKiB> piece{};  // all that a pipe holds
  for (bool has_exited = false; !has_exited;) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    has_exited = watched[1].revents != 0;
    if (watched[0].revents == 0) continue;
    const ssize_t size = read(output.get(), piece.data(), piece.size());
    if (size <= 0) {
      watched[0].fd = -1;
      continue;
    }
    last_words_.append(piece.data(), static_cast<std::size_t>(size));
    if (last_words_.find(kReadyWords) != std::string::npos) {
      let_others_bind(port_holder_, false);
      // If rclone has died just before that, the port may be another's already.
      if (poll(&watched[1], 1, 0) == 0) note_ready();
    }
    last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kLastWordsBytes));
  }
}

void Process::note_ready() {
  const Lock lock(mutex_);
  is_ready_ = true;
  changed_.notify_all();
}

// The id cannot be another process's until the wait, and so is forgotten first.
void Process::reap() {
  Lock lock(mutex_);
  const pid_t child = std::exchange(pid_, 0);
  lock.unlock();
  int status = 0;
  if (child != 0) {
    kill(child, SIGKILL);
    kill(-child, SIGKILL);  // its helpers, such as ssh or a password command
    waitpid(child, &status, 0);
  }
  lock.lock();
  if (!ending_) {
    ending_ =
        Ending{.is_program_missing = WIFEXITED(status) && WEXITSTATUS(status) == kNotFoundCode,
               .was_killed = WIFSIGNALED(status),
               .how = WIFEXITED(status) ? fmt::format("exit code {}", WEXITSTATUS(status))
                                        : fmt::format("signal {}", WTERMSIG(status)),
               .last_words = std::move(last_words_)};
  }
  changed_.notify_all();
}

}  // namespace strewfs::rclone

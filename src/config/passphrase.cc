#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/handle.h"
#include "base/text.h"
#include "config/config.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxPassphraseBytes = 64 * kKiB;

// Reads to the end of the input, or of its first line, and leaves no copy behind.
Secret read_secret(int fd, bool one_line) {
  std::string text;
  text.reserve(kMaxPassphraseBytes + 1);
  std::uint8_t byte = 0;
  while (text.size() <= kMaxPassphraseBytes && read_fully(fd, {&byte, 1}) == 1) {
    text += static_cast<char>(byte);
    if (one_line && byte == '\n') break;
  }
  return Secret(std::move(text));
}

Secret checked(const Secret& input, std::string_view origin) {
  std::string_view text = input.reveal();
  if (text.size() > kMaxPassphraseBytes) {
    fail(Fault::kUsage, "the passphrase from {} is longer than {}; give a shorter one", origin,
         format_size(kMaxPassphraseBytes));
  }
  if (text.ends_with('\n')) text.remove_suffix(text.ends_with("\r\n") ? 2 : 1);
  if (text.empty()) {
    fail(Fault::kUsage, "the passphrase from {} is empty; give one that is not", origin);
  }
  return Secret(std::string(text));
}

Secret read_from_file(const std::string& path) {
  try {
    return read_secret(open_file(path, O_RDONLY).get(), false);
  } catch (const Error& error) {
    fail(Fault::kUsage, "passphrase_file must name a file that holds the passphrase: {}",
         error.what());
  }
}

pid_t start_command(const PassphraseSource& source, const Descriptor& output) {
  posix_spawn_file_actions_t storage{};
  posix_spawn_file_actions_init(&storage);
  const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> actions(&storage);
  posix_spawn_file_actions_adddup2(actions.get(), output.get(), STDOUT_FILENO);
  if (!source.directory.empty()) {
    posix_spawn_file_actions_addchdir_np(actions.get(), source.directory.c_str());
  }
  std::array<std::string, 3> words = {"sh", "-c", source.argument};
  const std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data()};
  pid_t child = 0;
  errno = posix_spawn(&child, "/bin/sh", actions.get(), nullptr, arguments.data(), environ);
  if (errno != 0) fail_errno("cannot run passphrase_command");
  return child;
}

// It has no deadline, because it may be waiting for a person.
Secret read_from_command(const PassphraseSource& source) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot run passphrase_command");
  Descriptor input(ends[0]);
  const pid_t child = start_command(source, Descriptor(ends[1]));
  Secret output = read_secret(input.get(), false);
  const bool is_endless = output.reveal().size() > kMaxPassphraseBytes;
  input = Descriptor();
  if (is_endless) kill(child, SIGKILL);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_errno("cannot wait for passphrase_command");
  }
  if (status != 0 && !is_endless) {
    fail(Fault::kFailed, "passphrase_command failed with {} {}; try it in a shell",
         WIFEXITED(status) ? "exit code" : "signal",
         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  }
  return output;
}

// Hides what is typed at the terminal, for as long as it lives.
class HiddenTyping {
 public:
  HiddenTyping() {
    if (tcgetattr(STDIN_FILENO, &before_) != 0) {
      fail(Fault::kUsage,
           "there is no terminal to ask for the passphrase; set passphrase_file or "
           "passphrase_command under \"key\" in the config");
    }
    termios hidden = before_;
    hidden.c_lflag = (hidden.c_lflag & ~ECHO) | ECHONL;
    if (tcsetattr(STDIN_FILENO, TCSANOW, &hidden) != 0) fail_errno("cannot hide the passphrase");
  }
  HiddenTyping(const HiddenTyping&) = delete;
  HiddenTyping& operator=(const HiddenTyping&) = delete;
  ~HiddenTyping() { tcsetattr(STDIN_FILENO, TCSANOW, &before_); }

 private:
  termios before_{};
};

Secret ask(bool is_new) {
  const HiddenTyping hidden;
  const auto prompt = [](const char* question) {
    std::fputs(question, stderr);
    return checked(read_secret(STDIN_FILENO, true), "the terminal");
  };
  Secret passphrase = prompt(is_new ? "New passphrase: " : "Passphrase: ");
  if (is_new && prompt("Repeat it: ").reveal() != passphrase.reveal()) {
    fail(Fault::kUsage, "the two passphrases differ; try again");
  }
  return passphrase;
}

}  // namespace

Secret obtain_passphrase(const PassphraseSource& source, bool is_new) {
  using Kind = PassphraseSource::Kind;
  require(source.kind != Kind::kNone);
  if (source.kind == Kind::kAsk) return ask(is_new);
  if (source.kind == Kind::kFile) return checked(read_from_file(source.argument), source.argument);
  return checked(read_from_command(source), "passphrase_command");
}

}  // namespace strewfs

#include "control/socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/clock.h"
#include "base/error.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

constexpr std::chrono::milliseconds kSendTimeout{5000};

// True too if the other end has gone, since a send then fails at once.
bool await_room(const Descriptor& socket, std::chrono::milliseconds timeout) {
  pollfd wanted{.fd = socket.get(), .events = POLLOUT};
  return poll(&wanted, 1, static_cast<int>(timeout.count())) != 0;
}

Descriptor make_socket() {
  Descriptor made(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!made) fail_errno("cannot make a control socket");
  return made;
}

// Calls bind or connect.
int attach(decltype(connect)* action, const Descriptor& socket, const std::string& address) {
  sockaddr_un place{.sun_family = AF_UNIX};
  const std::size_t size = address.copy(&place.sun_path[1], sizeof place.sun_path - 1);
  return action(socket.get(), reinterpret_cast<const sockaddr*>(&place),
                offsetof(sockaddr_un, sun_path) + 1 + size);
}

ucred peer_of(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    fail_errno("cannot tell who is at the control socket");
  }
  return peer;
}

}  // namespace

bool Connection::send_line(std::string_view line) {
  const std::string whole = std::string(line) + '\n';
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t sent =
        ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno != EAGAIN || !await_room(socket_, kSendTimeout)) {
      shutdown(socket_.get(), SHUT_RDWR);  // nothing may follow half a line
      return false;
    }
  }
  return true;
}

bool Connection::is_behind() const {
  return !await_room(socket_, {});
}

std::optional<std::string> Connection::receive_line(std::size_t max_bytes) {
  std::size_t end = received_.find('\n');
  while (end == std::string::npos) {
    if (received_.size() > max_bytes) return std::nullopt;
    std::array<char, 16 * kKiB> block{};
    const ssize_t size = recv(socket_.get(), block.data(), block.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return std::nullopt;
    const std::size_t searched = received_.size();
    received_.append(block.data(), static_cast<std::size_t>(size));
    end = received_.find('\n', searched);
  }
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

void Connection::stop_receiving() {
  shutdown(socket_.get(), SHUT_RD);
}

int Connection::peer_process() const {
  return peer_of(socket_).pid;
}

std::string make_control_address() {
  return "strewfs-" + to_hex(kernel_random().draw<std::array<std::uint8_t, 16>>());
}

Listener::Listener(const std::string& address) : socket_(make_socket()) {
  if (attach(bind, socket_, address) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
    fail_errno("cannot open the control socket");
  }
}

std::optional<Connection> Listener::accept() {
  while (true) {
    Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && errno == EINVAL) return std::nullopt;
    if (!socket) {
      system_clock().sleep_for(std::chrono::milliseconds(100));  // out of descriptors, for now
    } else if (const uid_t user = peer_of(socket).uid; user == geteuid() || user == 0) {
      return Connection(std::move(socket));
    }
  }
}

void Listener::stop() {
  shutdown(socket_.get(), SHUT_RDWR);
}

std::optional<Connection> connect_to(const std::string& address) {
  Descriptor socket = make_socket();
  if (address.empty() || attach(connect, socket, address) != 0) return std::nullopt;
  if (const uid_t owner = peer_of(socket).uid; owner != geteuid() && geteuid() != 0) {
    fail(Fault::kFailed, "the volume is mounted by user {}; only its owner can control it", owner);
  }
  return Connection(std::move(socket));
}

}  // namespace strewfs

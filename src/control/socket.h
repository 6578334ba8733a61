#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/file.h"

// Unix sockets in the abstract namespace, which need no writable directory and leave nothing
// behind. Each end talks only to its own user, or to root.
namespace strewfs {

// A connection that carries lines.
class Connection {
 public:
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  // False if the other end has gone, or takes nothing for some seconds; that ends the connection.
  bool send_line(std::string_view line);
  // Whether the other end is there, but far behind with reading. Some room is left even so.
  bool is_behind() const;
  // Nothing if the other end has gone, or sends more than `max_bytes` without a newline.
  std::optional<std::string> receive_line(std::size_t max_bytes);
  // Makes a blocked `receive_line` return.
  void stop_receiving();
  int peer_process() const;

 private:
  Descriptor socket_;
  std::string received_;
};

std::string make_control_address();

class Listener {
 public:
  explicit Listener(const std::string& address);

  // The next connection of the owner's; nothing once `stop` has been called.
  std::optional<Connection> accept();
  void stop();

 private:
  Descriptor socket_;
};

// Nothing if nobody listens there.
std::optional<Connection> connect_to(const std::string& address);

}  // namespace strewfs

#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "share_server/dav.h"
#include "share_server/doorkeeper.h"

struct MHD_Daemon;

namespace strewfs::serve {

// Takes the config's address and port, without listening yet.
Descriptor bind_socket(const ServerConfig& config);

// "https://127.0.0.1:8440".
std::string url_of(const ServerConfig& config);

// Serves `dav` on a bound socket, with a thread for each connection. Destroying it closes them, and
// waits for the requests that are being answered.
class HttpServer {
 public:
  HttpServer(const ServerConfig& config, Descriptor socket, Dav& dav);

  // Closes the connections that have not logged in on time. To be called several times a second.
  void end_overdue() { service_.doorkeeper.end_overdue(); }

  // What the library's callbacks are given.
  struct Service {
    Dav& dav;
    Doorkeeper doorkeeper;
  };

 private:
  struct Stop {
    void operator()(MHD_Daemon* daemon) const;
  };

  Service service_;
  std::string certificate_;
  Secret key_;  // ends in a NUL
  std::unique_ptr<MHD_Daemon, Stop> daemon_;
};

}  // namespace strewfs::serve

#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "serve/dav.h"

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

 private:
  struct Stop {
    void operator()(MHD_Daemon* daemon) const;
  };

  std::string certificate_;
  Secret key_;  // ends in a NUL
  std::unique_ptr<MHD_Daemon, Stop> daemon_;
};

}  // namespace strewfs::serve

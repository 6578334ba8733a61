#pragma once

#include <memory>
#include <set>
#include <string>

#include "backends/http/client.h"
#include "backends/options.h"
#include "backends/rclone/process.h"

namespace strewfs::rclone {

// The only name under which requests know the backend's folder. It is an alias, defined in the
// child's environment, so the user's text is never part of a URL or a command line.
constexpr std::string_view kPlace = "strewfs_place:";

// The way to one backend's rclone. The first request starts it, and the first after its end starts
// it again. Thread-safe.
class Channel {
 public:
  Channel(const RcloneOptions& place, const http::ClientOptions& options, Clock& clock);

  // As http::Client::send. If rclone has died or hangs, this throws PassingError, or the cause if
  // that will not pass.
  http::Response send(http::Request request, Call& call);
  // The same for the request that stores `name`. It notes progress while rclone passes the bytes
  // on. Only one thread at a time may upload a name.
  http::Response upload(const ObjectName& name, http::Request request, Call& call);

 private:
  struct Session {
    Session(const RcloneOptions& place, const http::ClientOptions& options, Instant now);

    const Instant started;
    const Secret password;
    Process process;
    // Uploads that rclone has not answered, and so may still work on. Guarded by the Channel.
    std::set<ObjectName> unanswered;
  };

  std::shared_ptr<Session> ready_session(Call& call);
  bool begin_upload(Session& session, const ObjectName& name);
  http::Response send_to(Session& session, http::Request request, Call& call);
  http::Response exchange(const Session& session, http::Request request, Call& call);
  bool answers(const Session& session);
  std::uint64_t bytes_passed_on(const Session& session, const ObjectName& name);
  [[noreturn]] void report_end(Session& session) const;

  const RcloneOptions place_;
  const http::ClientOptions options_;
  Clock& clock_;
  http::Client client_;
  Mutex mutex_;
  std::shared_ptr<Session> session_ GUARDED_BY(mutex_);
};

// The request for a command of rclone's remote control, such as "operations/list".
http::Request make_command(std::string_view command, http::Query parameters = {});

}  // namespace strewfs::rclone

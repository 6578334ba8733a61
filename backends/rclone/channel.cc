#include "backends/rclone/channel.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "backends/rclone/complaints.h"
#include "backends/rclone/send_queues.h"
#include "backends/retry.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/random.h"

namespace strewfs::rclone {
namespace {

constexpr std::string_view kUser = "strewfs";
// Without a group, rclone keeps a set of counters for each of the last thousand requests.
constexpr const char* kCounterGroup = "strewfs";
constexpr Duration kLeastStartTimeout = std::chrono::seconds(25);
constexpr Duration kLongestWatchInterval = std::chrono::milliseconds(500);
constexpr std::size_t kMostUnansweredUploads = 1000;

// These go in the environment, where a version that lacks one ignores it, and where they overrule
// the user's config file.
constexpr auto kSettings = std::to_array<std::string_view>({
    "RCLONE_ASK_PASSWORD=false",
    "RCLONE_RC_JOB_EXPIRE_DURATION=1s",  // it keeps every listing for that long
    "RCLONE_LOW_LEVEL_RETRIES=2",        // the rest is ours, within `timeout`
    "RCLONE_BUFFER_SIZE=0",              // a share is in its memory already
    "RCLONE_MULTI_THREAD_STREAMS=0",
    "RCLONE_INPLACE=true",             // a crash would leave NAME.partial, which gc never removes
    "RCLONE_DROPBOX_BATCH_MODE=sync",  // `async` answers before the file is stored
    // Without that request, an absent object seems to be there, and empty.
    "RCLONE_S3_NO_HEAD_OBJECT=false",
    "RCLONE_AZUREBLOB_NO_HEAD_OBJECT=false",
    // A trash would hold on to the space, and to the shares of old keys.
    "RCLONE_DRIVE_USE_TRASH=false",
    "RCLONE_PIKPAK_USE_TRASH=false",
    "RCLONE_JOTTACLOUD_HARD_DELETE=true",
    "RCLONE_MEGA_HARD_DELETE=true",
    "RCLONE_SUGARSYNC_HARD_DELETE=true",
    "RCLONE_YANDEX_HARD_DELETE=true",
});

// Any of rclone's flags can be set by a variable. A dry run, a filter or another address, meant for
// the user's own commands, would lose data here. So only those pass that define remotes or let
// rclone in. rclone would also speak to systemd in our place.
bool is_passed_on(std::string_view variable) {
  const auto starts_it = [&](std::string_view start) { return variable.starts_with(start); };
  constexpr auto kWanted = std::to_array<std::string_view>(
      {"RCLONE_CONFIG_", "RCLONE_PASSWORD_COMMAND=", "RCLONE_CA_CERT=", "RCLONE_CLIENT_"});
  constexpr auto kUnwanted = std::to_array<std::string_view>(
      {"RCLONE_", "STREWFS_", "NOTIFY_SOCKET=", "LISTEN_", "JOURNAL_STREAM=", "INVOCATION_ID="});
  return std::ranges::any_of(kWanted, starts_it) || std::ranges::none_of(kUnwanted, starts_it);
}

// Where a name comes twice, the first counts.
std::vector<std::string> environment_for(const RcloneOptions& place,
                                         const http::ClientOptions& options,
                                         const Secret& password) {
  std::vector<std::string> variables(kSettings.begin(), kSettings.end());
  variables.push_back(fmt::format("RCLONE_RC_USER={}", kUser));
  variables.push_back(fmt::format("RCLONE_RC_PASS={}", password.reveal()));
  variables.emplace_back("RCLONE_CONFIG_STREWFS_PLACE_TYPE=alias");
  variables.push_back(
      fmt::format("RCLONE_CONFIG_STREWFS_PLACE_REMOTE={}:{}", place.remote, place.path));
  if (!place.config_file.empty()) variables.push_back("RCLONE_CONFIG=" + place.config_file);
  if (!options.ca_file.empty()) {
    // rclone's own flag for this is a list, which a comma in the path would split.
    variables.push_back("SSL_CERT_FILE=" + options.ca_file);
    variables.emplace_back("SSL_CERT_DIR=/dev/null");
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (is_passed_on(*variable)) variables.emplace_back(*variable);
  }
  return variables;
}

}  // namespace

http::Request make_command(std::string_view command, http::Query parameters) {
  parameters["_group"] = kCounterGroup;
  return {.method = "POST", .path = fmt::format("/{}", command), .query = std::move(parameters)};
}

Channel::Session::Session(const RcloneOptions& place, const http::ClientOptions& options,
                          Instant now)
    : started(now),
      password(to_hex(kernel_random().draw_key().view())),
      process({"--rc-serve"}, environment_for(place, options, password)) {}

// The upload limit is kept here. rclone's own sleeps for seconds at a time, which looks like
// silence.
Channel::Channel(const RcloneOptions& place, const http::ClientOptions& options, Clock& clock)
    : place_(place),
      options_(options),
      clock_(clock),
      client_({.upload_bytes_per_second = options.upload_bytes_per_second,
               .timeout = options.timeout,
               .memory_bytes = options.memory_bytes,
               .is_direct = true},
              clock) {}

http::Response Channel::send(http::Request request, Call& call) {
  return send_to(*ready_session(call), std::move(request), call);
}

http::Response Channel::upload(const ObjectName& name, http::Request request, Call& call) {
  std::shared_ptr<Session> session = ready_session(call);
  while (!begin_upload(*session, name)) {
    // rclone may go on with an upload that we gave up, and removes the file when that fails. It
    // must not do so after this one has been acknowledged.
    session->process.stop();
    session = ready_session(call);
  }

  const Duration interval = std::min(kLongestWatchInterval, options_.timeout / 8);
  Instant next_look = clock_.now() + interval;
  std::uint64_t passed_bytes = 0;
  SendQueues queues;
  request.while_waiting = [&] {
    if (clock_.now() < next_look) return;
    const std::uint64_t earlier_bytes =
        std::exchange(passed_bytes, bytes_passed_on(*session, name));
    const SendQueues earlier = std::exchange(queues, SendQueues(session->process));
    if (passed_bytes > earlier_bytes || queues.have_moved_since(earlier)) call.note_progress();
    next_look = clock_.now() + interval;
  };
  http::Response response = send_to(*session, std::move(request), call);
  const Lock lock(mutex_);
  session->unanswered.erase(name);
  return response;
}

bool Channel::begin_upload(Session& session, const ObjectName& name) {
  const Lock lock(mutex_);
  return session.unanswered.size() < kMostUnansweredUploads &&
         session.unanswered.insert(name).second;
}

std::shared_ptr<Channel::Session> Channel::ready_session(Call& call) {
  Lock lock(mutex_);
  if (!session_ || session_->process.has_ended()) {
    // The wait is for its end: two must never write side by side.
    if (session_ && session_->process.stop().was_killed) {
      log::warning("the rclone process for the remote \"{}\" was killed; starting another",
                   printable(place_.remote));
    }
    session_ = std::make_shared<Session>(place_, options_, clock_.now());
  }
  std::shared_ptr<Session> session = session_;
  lock.unlock();
  const Duration start_timeout = std::max(kLeastStartTimeout, options_.timeout);
  if (session->process.await_ready(session->started + start_timeout, call, clock_)) return session;
  if (call.cancelled()) fail(Fault::kUnavailable, "the call was given up");
  if (session->process.has_ended()) report_end(*session);
  session->process.stop();
  fail(Fault::kUnavailable, "rclone has not started within {}; try `rclone listremotes`",
       format_duration(start_timeout));
}

http::Response Channel::send_to(Session& session, http::Request request, Call& call) {
  try {
    return exchange(session, std::move(request), call);
  } catch (const Error&) {
    if (!answers(session)) report_end(session);
    throw;
  }
}

http::Response Channel::exchange(const Session& session, http::Request request, Call& call) {
  const Secret login(fmt::format("{}:{}", kUser, session.password.reveal()));
  request.origin = fmt::format("http://127.0.0.1:{}", session.process.port());
  request.headers["authorization"] = "Basic " + to_base64(as_bytes(login.reveal()));
  try {
    return client_.send(request, call);
  } catch (const PassingError&) {
    throw PassingError("the transfer through rclone broke off");
  } catch (const Error& error) {
    // The client would name the loopback port, which is not where the trouble lies.
    if (error.fault() != Fault::kUnavailable || call.cancelled()) throw;
    fail(Fault::kUnavailable, "the rclone remote \"{}\" has been silent for {}",
         printable(place_.remote), format_duration(options_.timeout));
  }
}

// This tells a dead or hung rclone from a silent provider, which is not asked.
bool Channel::answers(const Session& session) {
  Call call(clock_);
  try {
    return exchange(session, make_command("rc/noop"), call).ok();
  } catch (const Error&) {
    return false;
  }
}

std::uint64_t Channel::bytes_passed_on(const Session& session, const ObjectName& name) {
  Call call(clock_);
  http::Request request = make_command("core/stats", {{"group", kCounterGroup}});
  request.max_reply_bytes = kMiB;
  const auto reply = nlohmann::json::parse(exchange(session, request, call).body, nullptr, false);
  if (!reply.contains("transferring")) return 0;
  for (const nlohmann::json& transfer : reply["transferring"]) {
    if (transfer.value("name", "") == name) return transfer.value("bytes", std::uint64_t{0});
  }
  return 0;
}

void Channel::report_end(Session& session) const {
  const Process::Ending ending = session.process.stop();
  if (ending.is_program_missing) {
    fail(Fault::kDenied,
         "the program rclone is not on the PATH; install it, for instance with `apt install "
         "rclone`");
  }
  // Its other complaints are of earlier requests, and did not end it.
  const Cause cause = cause_of(ending.last_words);
  const bool is_fatal = cause == Cause::kEncryptedConfig || cause == Cause::kBadConfig;
  report(is_fatal ? cause : Cause::kUnknown, place_,
         fmt::format("rclone has ended ({})", ending.how));
}

}  // namespace strewfs::rclone

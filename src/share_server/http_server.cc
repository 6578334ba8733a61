#include "share_server/http_server.h"

#include <microhttpd.h>
#include <netdb.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <utility>

#include "base/error.h"
#include "base/handle.h"
#include "base/log.h"
#include "base/text.h"

namespace strewfs::serve {
namespace {

// Closing on an unread body can cost the client our reply, so a short one is read first.
constexpr std::uint64_t kMostDrainedBytes = 64 * kKiB;
// From the start of a connection to the end of its first head, TLS included.
constexpr Duration kHeadDeadline = std::chrono::seconds(10);
constexpr const char* kTlsVersions = "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2";

using Service = HttpServer::Service;

// One request, from its first line until its reply is sent.
struct Exchange {
  Request request;
  std::optional<Admission> admission;
  std::unique_ptr<MemoryGate::Pass> room;  // for the request's body
  Body body;
  Reply reply;
};

Doorkeeper::Guest& guest_on(MHD_Connection* connection) {
  return *static_cast<Doorkeeper::Guest*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

// The library closes a socket only after this has been told.
void note_connection(void* service, MHD_Connection* connection, void** guest,
                     MHD_ConnectionNotificationCode event) {
  Doorkeeper& doorkeeper = static_cast<Service*>(service)->doorkeeper;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    *guest = &doorkeeper.arrive(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  } else {
    doorkeeper.leave(*static_cast<Doorkeeper::Guest*>(*guest));
  }
}

// The library would cut off the query and decode the rest, NULs too, so the target is taken here.
void* begin_exchange(void* /*unused*/, const char* target, MHD_Connection* /*connection*/) {
  return new Exchange{.request = {.target = target == nullptr ? "" : target}};
}

void end_exchange(void* service, MHD_Connection* connection, void** exchange,
                  MHD_RequestTerminationCode /*why*/) {
  static_cast<Service*>(service)->doorkeeper.end_request(guest_on(connection));
  delete static_cast<Exchange*>(std::exchange(*exchange, nullptr));
}

MHD_Result add_header(void* request, MHD_ValueKind /*kind*/, const char* name, const char* value) {
  static_cast<Request*>(request)->headers.emplace(to_lower(name), value == nullptr ? "" : value);
  return MHD_YES;
}

MHD_Response* make_response(Body& body) {
  if (Descriptor file = body.take_file()) {
    MHD_Response* response = MHD_create_response_from_fd64(body.size(), file.get());
    if (response != nullptr) file.release();
    return response;
  }
  std::string bytes = body.read_all();
  return MHD_create_response_from_buffer(bytes.size(), bytes.data(), MHD_RESPMEM_MUST_COPY);
}

MHD_Result send_reply(MHD_Connection* connection, Reply& reply) {
  const Handle<MHD_Response, MHD_destroy_response> response(make_response(reply.body));
  if (!response) return MHD_NO;
  for (const auto& [name, value] : reply.headers) {
    MHD_add_response_header(response.get(), name.c_str(), value.c_str());
  }
  return MHD_queue_response(connection, reply.status, response.get());
}

MHD_Result take_head(Service& service, MHD_Connection* connection, Exchange& exchange) {
  MHD_get_connection_values(connection, MHD_HEADER_KIND, add_header, &exchange.request);
  Admission& admission = exchange.admission.emplace(service.dav.admit(exchange.request));
  if (!admission.user.empty() &&
      !service.doorkeeper.begin_request(guest_on(connection), admission.user)) {
    return MHD_NO;
  }
  if (admission.refusal && admission.body_bytes.value_or(UINT64_MAX) > kMostDrainedBytes) {
    return send_reply(connection, *admission.refusal);
  }
  if (!admission.refusal) {
    exchange.room = service.dav.wait_for_room(admission.user, *admission.body_bytes);
  }
  return MHD_YES;
}

MHD_Result take_body(Exchange& exchange, std::string_view part) {
  if (exchange.admission->refusal) return MHD_YES;
  if (exchange.body.size() + part.size() > *exchange.admission->body_bytes) return MHD_NO;
  exchange.body.append(part);
  return MHD_YES;
}

MHD_Result answer(Dav& dav, MHD_Connection* connection, Exchange& exchange) {
  Admission& admission = *exchange.admission;
  if (admission.refusal) return send_reply(connection, *admission.refusal);
  exchange.reply = dav.answer(exchange.request, admission, std::exchange(exchange.body, {}));
  exchange.room.reset();
  return send_reply(connection, exchange.reply);
}

// Called for the head, for each part of the body, and once more at its end.
MHD_Result handle(void* service, MHD_Connection* connection, const char* /*path*/,
                  const char* method, const char* /*version*/, const char* part,
                  std::size_t* part_bytes, void** state) {
  try {
    Exchange& exchange = *static_cast<Exchange*>(*state);
    if (!exchange.admission) {
      exchange.request.method = method;
      return take_head(*static_cast<Service*>(service), connection, exchange);
    }
    if (*part_bytes > 0) return take_body(exchange, {part, std::exchange(*part_bytes, 0)});
    return answer(static_cast<Service*>(service)->dav, connection, exchange);
  } catch (const std::exception& failure) {
    log::error("a request failed: {}", failure.what());
    return MHD_NO;
  }
}

}  // namespace

std::string url_of(const ServerConfig& config) {
  const bool is_v6 = config.address.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}", config.tls ? "https" : "http",
                     is_v6 ? '[' + config.address + ']' : config.address, config.port);
}

Descriptor bind_socket(const ServerConfig& config) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int result =
      getaddrinfo(config.address.c_str(), std::to_string(config.port).c_str(), &hints, &found);
  const Handle<addrinfo, freeaddrinfo> address(found);
  const std::string action = "cannot listen at " + url_of(config);
  if (result != 0) fail(Fault::kFailed, "{}: {}", action, gai_strerror(result));

  Descriptor bound(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  if (!bound || setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(bound.get(), address->ai_addr, address->ai_addrlen) != 0) {
    fail_errno(action);
  }
  return bound;
}

HttpServer::HttpServer(const ServerConfig& config, Descriptor socket, Dav& dav)
    : service_{dav,
               {system_clock(), static_cast<std::size_t>(config.connections),
                std::min(config.timeout, kHeadDeadline)}} {
  // A connection may have a temporary file too.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  if (listen(socket.get(), SOMAXCONN) != 0) fail_errno("cannot listen at " + url_of(config));
  unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
  std::vector<MHD_OptionItem> options = {
      {MHD_OPTION_LISTEN_SOCKET, socket.release(), nullptr},
      {MHD_OPTION_CONNECTION_LIMIT,
       static_cast<std::intptr_t>(service_.doorkeeper.most_connections()), nullptr},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, 128 * kKiB, nullptr},
      {MHD_OPTION_CONNECTION_TIMEOUT, config.timeout / std::chrono::seconds(1), nullptr},
  };
  if (config.tls) {
    certificate_ = config.tls->certificate;
    key_ = Secret(fmt::format("{}{}", config.tls->key.reveal(), '\0'));
    flags |= MHD_USE_TLS;
    options.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, certificate_.data()});
    options.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, const_cast<char*>(key_.reveal().data())});
    options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTlsVersions)});
  }
  options.push_back({MHD_OPTION_END, 0, nullptr});
  daemon_.reset(MHD_start_daemon(flags, 0, nullptr, nullptr, handle, &service_, MHD_OPTION_ARRAY,
                                 options.data(), MHD_OPTION_URI_LOG_CALLBACK, begin_exchange,
                                 nullptr, MHD_OPTION_NOTIFY_COMPLETED, end_exchange, &service_,
                                 MHD_OPTION_NOTIFY_CONNECTION, note_connection, &service_,
                                 MHD_OPTION_END));
  if (daemon_) return;
  if (!config.tls) fail(Fault::kFailed, "cannot serve at {}", url_of(config));
  fail(Fault::kUsage,
       "cannot serve TLS; check that certificate_file and key_file are PEM, belong together and "
       "need no passphrase");
}

void HttpServer::Stop::operator()(MHD_Daemon* daemon) const {
  MHD_stop_daemon(daemon);
}

}  // namespace strewfs::serve

#include "backends/http/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "backends/http/reply_reader.h"
#include "backends/retry.h"
#include "base/text.h"

namespace strewfs::http {
namespace {

using HeaderList = Handle<curl_slist, curl_slist_free_all>;

constexpr long kBufferBytes = 256 * kKiB;

// libcurl gives each address of a host half of the time that is left, so a silent one must be
// given up well within `timeout`. A slow line still needs some seconds for its TLS handshake.
long connect_timeout_ms(Duration timeout) {
  const Duration least = std::min<Duration>(timeout, std::chrono::seconds(10));
  return std::max(timeout / 3, least) / std::chrono::milliseconds(1);
}

// Otherwise the kernel takes a whole share at once, and a slow upload looks like silence.
int keep_send_queue_short(void* /*unused*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  const int bytes = 128 * kKiB;
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
  return CURL_SOCKOPT_OK;
}

HeaderList list_headers(const Headers& headers) {
  HeaderList list(curl_slist_append(nullptr, "Expect:"));  // spares a round trip
  require(list != nullptr);
  for (const auto& [name, value] : headers) {
    if (std::ranges::any_of(value, [](unsigned char letter) { return letter < ' '; })) {
      fail(Fault::kDenied, "a credential or region holds a line break or control character");
    }
    require(curl_slist_append(list.get(), fmt::format("{}: {}", name, value).c_str()) != nullptr);
  }
  return list;
}

std::string url_of(const Request& request) {
  if (!request.link.empty()) return request.link;
  std::string query = encode_query(request.query);
  if (!query.empty() && !request.signed_query.empty()) query += '&';
  query += request.signed_query;
  return request.origin + encode_path(request.path) + (query.empty() ? "" : "?") + query;
}

// Has an easy handle run under a multi handle for as long as it lives.
class Attachment {
 public:
  Attachment(CURLM* multi, CURL* easy) : multi_(multi), easy_(easy) {
    require(curl_multi_add_handle(multi_, easy_) == CURLM_OK);
  }
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() { curl_multi_remove_handle(multi_, easy_); }

 private:
  CURLM* multi_;
  CURL* easy_;
};

}  // namespace

void start_libcurl() {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) fail(Fault::kFailed, "libcurl: {}", curl_easy_strerror(kStarted));
}

// What libcurl's callbacks work on.
struct Connection::Transfer {
  CURL* easy;
  Call& call;
  Pacer& pacer;
  ReplyReader reader;
  HeaderList headers;
  std::array<ByteView, 3> body;  // its parts, in order
  std::size_t sent_bytes = 0;

  std::size_t body_bytes() const { return body[0].size() + body[1].size() + body[2].size(); }

  ByteView rest_of_part() const {
    std::size_t offset = sent_bytes;
    for (const ByteView part : body) {
      if (offset < part.size()) return part.subspan(offset);
      offset -= part.size();
    }
    return {};
  }

  void read_head_once() {
    if (reader.has_head()) return;
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    Headers found;
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(easy, CURLH_HEADER, -1, header)) != nullptr;) {
      found[to_lower(header->name)] = trim(header->value);
    }
    reader.take_head(static_cast<int>(status), std::move(found));
  }

  static std::size_t on_send(char* out, std::size_t /*one*/, std::size_t room, void* pointer) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    const ByteView rest = self.rest_of_part();
    const std::size_t size = self.pacer.admit(std::min(room, rest.size()), self.call);
    if (self.call.cancelled()) return CURL_READFUNC_ABORT;
    copy_bytes(rest.first(size), {reinterpret_cast<std::uint8_t*>(out), size});
    // The first piece is asked for before the server has taken anything.
    if (self.sent_bytes > 0) self.call.note_progress();
    self.sent_bytes += size;
    return size;
  }

  // libcurl starts over when a kept-alive connection turns out to be closed.
  static int on_seek(void* pointer, curl_off_t offset, int origin) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    if (origin != SEEK_SET || offset < 0 || std::cmp_greater(offset, self.body_bytes())) {
      return CURL_SEEKFUNC_FAIL;
    }
    self.sent_bytes = static_cast<std::size_t>(offset);
    return CURL_SEEKFUNC_OK;
  }

  static std::size_t on_header(char* /*line*/, std::size_t /*one*/, std::size_t size,
                               void* pointer) {
    return static_cast<Transfer*>(pointer)->reader.count_header(size) ? size : 0;
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t size, void* pointer) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    self.read_head_once();
    const bool go_on = self.reader.take_body(as_bytes({bytes, size}));
    if (self.reader.is_payload()) self.call.note_progress();
    return go_on ? size : 0;
  }
};

Connection::Connection(const ClientOptions& options, Pacer& pacer, CookieJar& cookies, Clock& clock)
    : options_(options), pacer_(pacer), cookies_(cookies), clock_(clock) {
  multi_.reset(curl_multi_init());
  easy_.reset(curl_easy_init());
  require(multi_ && easy_);
}

Connection::~Connection() {
  reset();
}

Response Connection::exchange(const Request& request, Call& call) {
  Transfer transfer{.easy = easy_.get(),
                    .call = call,
                    .pacer = pacer_,
                    .reader = ReplyReader(request),
                    .headers = list_headers(request.headers),
                    .body = {as_bytes(request.body_prefix), request.body.value_or(ByteView()),
                             as_bytes(request.body_suffix)}};
  reset();
  set_lasting_options();
  set_request(request, transfer);
  const CURLcode code = run(request, call);
  transfer.read_head_once();
  // A server may refuse an upload and hang up while we still send.
  const bool refused_early = code == CURLE_SEND_ERROR && transfer.reader.status() >= 400;
  if (code != CURLE_OK && !transfer.reader.stopped() && !refused_early) report(code, request);
  if (transfer.reader.is_wanted()) call.note_progress();
  Response response = transfer.reader.finish();
  const char* redirect = nullptr;
  curl_easy_getinfo(easy_.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  return response;
}

// curl_easy_reset would keep the jar, and leak the list of cookie files.
void Connection::reset() {
  curl_easy_setopt(easy_.get(), CURLOPT_SHARE, static_cast<CURLSH*>(nullptr));
  curl_easy_setopt(easy_.get(), CURLOPT_COOKIEFILE, static_cast<const char*>(nullptr));
  curl_easy_reset(easy_.get());
}

template <typename Value>
void Connection::set(CURLoption option, Value value) {
  const CURLcode code = curl_easy_setopt(easy_.get(), option, value);
  if (code != CURLE_OK) fail(Fault::kDenied, "libcurl: {}", curl_easy_strerror(code));
}

void Connection::set_lasting_options() {
  set(CURLOPT_ERRORBUFFER, detail_.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
  set(CURLOPT_USERAGENT, "strewfs");
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // a cancelled call does not wait for a hanging name lookup
  set(CURLOPT_CONNECTTIMEOUT_MS, connect_timeout_ms(options_.timeout));
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_SOCKOPTFUNCTION, &keep_send_queue_short);
  if (options_.is_direct) set(CURLOPT_PROXY, "");
  const char* authorities = options_.ca_file.c_str();
  if (options_.ca_file.empty()) curl_easy_getinfo(easy_.get(), CURLINFO_CAINFO, &authorities);
  if (authorities == nullptr) return;
  // With a directory of authorities beside the file, libcurl parses the file for each connection.
  set(CURLOPT_CAINFO, authorities);
  set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
}

void Connection::set_request(const Request& request, Transfer& transfer) {
  set(CURLOPT_URL, url_of(request).c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_HTTPHEADER, transfer.headers.get());
  set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (request.link.empty()) {
    set(CURLOPT_SHARE, cookies_.share());
    set(CURLOPT_COOKIEFILE, "");  // turns cookies on, and reads no file
  }
  if (!request.body) return;
  set(CURLOPT_UPLOAD, 1L);
  set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(transfer.body_bytes()));
  set(CURLOPT_READFUNCTION, &Transfer::on_send);
  set(CURLOPT_READDATA, &transfer);
  set(CURLOPT_SEEKFUNCTION, &Transfer::on_seek);
  set(CURLOPT_SEEKDATA, &transfer);
}

// Our own loop, because curl_easy_perform looks at a silent transfer only once a second.
CURLcode Connection::run(const Request& request, const Call& call) {
  constexpr auto kPollMs = static_cast<int>(kCancelPollInterval / std::chrono::milliseconds(1));
  const Attachment attachment(multi_.get(), easy_.get());
  const Instant start = clock_.now();
  while (true) {
    int count = 0;
    if (curl_multi_perform(multi_.get(), &count) != CURLM_OK) return CURLE_FAILED_INIT;
    if (call.cancelled()) fail(Fault::kUnavailable, "the call was given up");
    if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) {
      return done->data.result;
    }
    if (request.while_waiting) request.while_waiting();
    if (clock_.now() - std::max(start, call.last_progress()) >= options_.timeout) {
      fail(Fault::kUnavailable, "{} has been silent for {}", printable(request.origin),
           format_duration(options_.timeout));
    }
    curl_multi_poll(multi_.get(), nullptr, 0, kPollMs, nullptr);
  }
}

// libcurl's detailed text is used only for TLS: elsewhere it can quote a proxy's password.
void Connection::report(CURLcode code, const Request& request) const {
  const std::string server = printable(request.origin);
  const char* const cause = curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      fail(Fault::kDenied,
           "the certificate of {} is not trusted ({}); check the host name and this machine's "
           "clock, or name its authority in ca_file",
           server, printable(detail_.data()));
    case CURLE_SSL_CACERT_BADFILE:
      fail(Fault::kDenied, "cannot read certificates from {}; ca_file must name a PEM file",
           options_.ca_file.empty() ? "the system's store" : printable(options_.ca_file));
    case CURLE_SSL_CONNECT_ERROR:
      fail(Fault::kUnavailable, "no TLS with {} ({}); check that it serves https", server,
           printable(detail_.data()));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      fail(Fault::kDenied, "cannot speak HTTP with {}: {}; check the address", server, cause);
    // Not retried: a read does better to turn to other shares at once.
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
      fail(Fault::kUnavailable, "cannot reach {}: {}; check the address, the network and any proxy",
           server, cause);
    case CURLE_OPERATION_TIMEDOUT:
      throw PassingError(fmt::format("{} is silent: it takes no connection", server));
    default:
      throw PassingError(fmt::format("the exchange with {} broke off: {}", server, cause));
  }
}

}  // namespace strewfs::http

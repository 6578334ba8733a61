#pragma once

#include <curl/curl.h>

#include <array>

#include "backends/http/client.h"
#include "backends/http/cookie_jar.h"
#include "base/handle.h"

namespace strewfs::http {

// Once is enough, and more often does no harm.
void start_libcurl();

// libcurl's handles for one request at a time, and the socket that they keep open. libcurl's
// shared connection cache is not thread-safe, so each has its own.
class Connection {
 public:
  Connection(const ClientOptions& options, Pacer& pacer, CookieJar& cookies, Clock& clock);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // As Client::send.
  Response exchange(const Request& request, Call& call);

 private:
  struct Transfer;

  template <typename Value>
  void set(CURLoption option, Value value);
  void reset();
  void set_lasting_options();
  void set_request(const Request& request, Transfer& transfer);
  CURLcode run(const Request& request, const Call& call);
  [[noreturn]] void report(CURLcode code, const Request& request) const;

  const ClientOptions& options_;
  Pacer& pacer_;
  CookieJar& cookies_;
  Clock& clock_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  Handle<CURLM, curl_multi_cleanup> multi_;
  Handle<CURL, curl_easy_cleanup> easy_;
};

}  // namespace strewfs::http

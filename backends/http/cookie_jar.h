#pragma once

#include <curl/curl.h>

#include <array>
#include <cstddef>
#include <mutex>

#include "base/handle.h"

namespace strewfs::http {

// The cookies of one backend, in memory, for all its connections. Nextcloud checks the password
// anew for each request that carries none. Thread-safe; libcurl must have been started.
class CookieJar {
 public:
  CookieJar();

  // For CURLOPT_SHARE.
  CURLSH* share() const { return share_.get(); }
  std::size_t count() const;
  void clear() const;

 private:
  static void on_lock(CURL* easy, curl_lock_data what, curl_lock_access access, void* jar);
  static void on_unlock(CURL* easy, curl_lock_data what, void* jar);
  Handle<CURL, curl_easy_cleanup> open() const;

  std::array<std::mutex, CURL_LOCK_DATA_LAST> mutexes_;  // libcurl takes them
  Handle<CURLSH, curl_share_cleanup> share_;
};

}  // namespace strewfs::http

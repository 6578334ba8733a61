#include "backends/http/cookie_jar.h"

#include "base/error.h"

namespace strewfs::http {

CookieJar::CookieJar() : share_(curl_share_init()) {
  require(share_ != nullptr);
  curl_share_setopt(share(), CURLSHOPT_LOCKFUNC, &on_lock);
  curl_share_setopt(share(), CURLSHOPT_UNLOCKFUNC, &on_unlock);
  curl_share_setopt(share(), CURLSHOPT_USERDATA, this);
  require(curl_share_setopt(share(), CURLSHOPT_SHARE, CURL_LOCK_DATA_COOKIE) == CURLSHE_OK);
}

std::size_t CookieJar::count() const {
  curl_slist* first = nullptr;
  curl_easy_getinfo(open().get(), CURLINFO_COOKIELIST, &first);
  const Handle<curl_slist, curl_slist_free_all> cookies(first);
  std::size_t count = 0;
  for (const curl_slist* cookie = first; cookie != nullptr; cookie = cookie->next) ++count;
  return count;
}

void CookieJar::clear() const {
  curl_easy_setopt(open().get(), CURLOPT_COOKIELIST, "ALL");
}

void CookieJar::on_lock(CURL* /*easy*/, curl_lock_data what, curl_lock_access /*access*/,
                        void* jar) {
  static_cast<CookieJar*>(jar)->mutexes_.at(what).lock();
}

void CookieJar::on_unlock(CURL* /*easy*/, curl_lock_data what, void* jar) {
  static_cast<CookieJar*>(jar)->mutexes_.at(what).unlock();
}

// libcurl reaches shared cookies only through an easy handle.
Handle<CURL, curl_easy_cleanup> CookieJar::open() const {
  Handle<CURL, curl_easy_cleanup> easy(curl_easy_init());
  require(easy != nullptr);
  curl_easy_setopt(easy.get(), CURLOPT_SHARE, share());
  return easy;
}

}  // namespace strewfs::http

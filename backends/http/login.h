#pragma once

#include <memory>
#include <utility>

#include "backends/retry.h"
#include "base/log.h"
#include "base/mutex.h"

namespace strewfs::http {

// A backend's options, with the newest credentials that their files have given. The files are read
// again only once the server has refused a request: until then the old credentials are known to
// work, while new ones may be half written. Thread-safe.
template <typename Options>
class Login {
 public:
  using Current = std::shared_ptr<const Options>;
  using SameCredentials = bool (*)(const Options&, const Options&);

  Login(const Options& options, SameCredentials are_same)
      : are_same_(are_same), current_(std::make_shared<const Options>(options)) {}

  Current current() const {
    const Lock lock(mutex_);
    return current_;
  }

  // As Protocol::renew_credentials.
  bool renew() {
    Options fresh = *current();
    if (!fresh.renew) return false;
    try {
      fresh.renew(fresh);
    } catch (const Error& error) {
      log::debug("the credentials stay as they are: {}", error.what());
      return false;
    }
    const Lock lock(mutex_);
    if (are_same_(fresh, *current_)) return false;
    current_ = std::make_shared<const Options>(std::move(fresh));
    return true;
  }

  // Throws PassingError if there are other credentials than those that the server has `refused`.
  void retry_if_outdated(const Current& refused) {
    renew();
    if (current() != refused) throw PassingError("the credentials have changed");
  }

 private:
  const SameCredentials are_same_;
  mutable Mutex mutex_;
  Current current_ GUARDED_BY(mutex_);
};

}  // namespace strewfs::http

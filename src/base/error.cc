#include "base/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/log.h"

namespace strewfs {

int Error::to_errno() const {
  if (fault_ == Fault::kPosix) return posix_code_;
  return fault_ == Fault::kFull ? ENOSPC : EIO;
}

std::string errno_text(int code) {
  return std::generic_category().message(code);
}

void refuse(int code) {
  throw Error(Fault::kPosix, errno_text(code), code);
}

void fail_errno(std::string_view action) {
  const int code = errno;
  fail(code == ENOSPC || code == EDQUOT ? Fault::kFull : Fault::kFailed, "{}: {}", action,
       errno_text(code));
}

void abort_on_bug(const char* file, int line) {
  log::error("internal error at {}:{}; stopping, so that nothing wrong is stored", file, line);
  std::abort();
}

}  // namespace strewfs

#include "fuse/mount.h"

#include "base/log.h"

namespace strewfs {

void reply_failure(fuse_req_t request, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  // An errno cannot carry the cause, so the log does.
  if (error == nullptr || error->fault() != Fault::kPosix) log::error("{}", failure.what());
  fuse_reply_err(request, error != nullptr ? error->to_errno() : EIO);
}

}  // namespace strewfs

#include "share_server/body.h"

#include <utility>

#include "base/error.h"

namespace strewfs::serve {

void Body::append(std::string_view part) {
  if (!file_ && size_bytes_ + part.size() > kMostInMemoryBytes) {
    file_ = open_temporary_file();
    write_fully_at(file_.get(), 0, as_bytes(std::exchange(bytes_, {})));
  }
  if (file_) {
    write_fully_at(file_.get(), size_bytes_, as_bytes(part));
  } else {
    bytes_ += part;
  }
  size_bytes_ += part.size();
}

std::string Body::read_all() const {
  if (!file_) return bytes_;
  std::string bytes(size_bytes_, '\0');
  const MutableByteView out(reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size());
  if (read_fully_at(file_.get(), 0, out) != out.size()) {
    fail(Fault::kFailed, "a temporary file has been cut short");
  }
  return bytes;
}

}  // namespace strewfs::serve

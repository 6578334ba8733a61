#include "store/metered_backend.h"

#include "base/error.h"

namespace strewfs {

void MeteredBackend::put(const ObjectName& name, ByteView bytes, Call& call) {
  try {
    backend_.put(name, bytes, call);
  } catch (const Error& error) {
    if (error.fault() == Fault::kFull) vitals_.set_full(error.what());
    throw;
  }
  call.note_progress();
  vitals_.count_put(bytes.size());
  vitals_.clear_full();
}

void MeteredBackend::get(const ObjectName& name, std::uint64_t offset, MutableByteView out,
                         Call& call) {
  const Instant start = clock_.now();
  backend_.get(name, offset, out, call);
  call.note_progress();
  vitals_.count_get(name, out.size(), call.last_progress() - start);
}

std::string MeteredBackend::get_all(const ObjectName& name, std::size_t max_bytes, Call& call) {
  const Instant start = clock_.now();
  std::string bytes = backend_.get_all(name, max_bytes, call);
  call.note_progress();
  vitals_.count_get(name, bytes.size(), call.last_progress() - start);
  return bytes;
}

std::vector<ObjectInfo> MeteredBackend::list(const std::string& folder, Call& call) {
  std::vector<ObjectInfo> objects = backend_.list(folder, call);
  call.note_progress();
  vitals_.count_list();
  return objects;
}

void MeteredBackend::remove(const ObjectName& name, Call& call) {
  backend_.remove(name, call);
  call.note_progress();
  vitals_.count_remove();
  // Clearing away an upload that did not fit makes no room that it did not have.
  if (lane_ != Lane::kUpload) vitals_.clear_full();
}

}  // namespace strewfs

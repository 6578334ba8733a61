#include "pool/metered_backend.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "pool/numbered_names.h"
#include "pool/space_reserve.h"

namespace strewfs {

void MeteredBackend::put(const ObjectName& name, ByteView bytes, Call& call) {
  WriteBlock& writes = health_.writes();
  // A job that was let through may finish: it tries again once it has given up the space reserve.
  if (!std::exchange(has_put_, true) && !job_.is_probe) {
    if (const std::optional<Error> bar = writes.find_bar()) {
      job_.met_refusal = true;
      throw Error(*bar);
    }
  }
  job_.met_refusal = false;
  job_.putting_bytes = std::max<std::size_t>(bytes.size(), 1);
  const std::shared_ptr<Witness> witness = health_.witness();
  if (witness) witness->before_put(name);
  try {
    SpaceAccount::Put accounted(health_.space(), name, bytes.size());
    UplinkMeter::Put metered(health_.uplink(), bytes.size());
    backend_.put(name, bytes, call);
    metered.note_stored();
    accounted.note_stored();
  } catch (const Error& error) {
    const bool is_full = error.fault() == Fault::kFull;
    if (!is_full && !is_refusal(error, call)) {
      // It has lost its marker, or its listings fail too.
      if (error.fault() == Fault::kFailed && health_.online() && !call.cancelled()) {
        health_.set_offline(error.what());
      }
      throw;
    }
    job_.met_refusal = true;
    writes.note_refused(is_full ? WriteBlock::Cause::kFull : WriteBlock::Cause::kRefusal,
                        error.what(), bytes.size());
    throw RefusedPut(error);
  }
  job_.putting_bytes = 0;
  call.note_progress();
  health_.count_put(bytes.size());
  writes.note_stored(bytes.size());
  if (witness) witness->after_put(name);
}

// Whether a write has failed on a backend that still reads. A backend that may be down is not
// asked, since its caller would wait for a second timeout; see WriteBlock::note_lost.
bool MeteredBackend::is_refusal(const Error& error, Call& call) {
  if (call.cancelled()) return false;
  if (health_.online() && health_.writes().cause() == WriteBlock::Cause::kRefusal) return true;
  if (error.fault() == Fault::kUnavailable) return false;
  try {
    return !list(std::string(kMarkerFolder), call).empty();
  } catch (const Error&) {
    return false;
  }
}

void MeteredBackend::get(const ObjectName& name, std::uint64_t offset, MutableByteView out,
                         Call& call) {
  const Instant start = clock_.now();
  backend_.get(name, offset, out, call);
  call.note_progress();
  health_.count_get(name, out.size(), call.last_progress() - start);
}

std::string MeteredBackend::get_all(const ObjectName& name, std::size_t max_bytes, Call& call) {
  const Instant start = clock_.now();
  std::string bytes = backend_.get_all(name, max_bytes, call);
  call.note_progress();
  health_.count_get(name, bytes.size(), call.last_progress() - start);
  return bytes;
}

std::vector<ObjectInfo> MeteredBackend::list(const std::string& folder, Call& call) {
  const std::shared_ptr<Witness> witness = health_.witness();
  std::vector<ObjectName> expected;
  if (witness) expected = witness->before_list(folder);
  // A listing that fails is no refused write, whatever the job has met before it.
  const bool met_refusal = job_.met_refusal.exchange(false);
  const std::uint64_t putting_bytes = job_.putting_bytes.exchange(0);
  std::vector<ObjectInfo> objects = backend_.list(folder, call);
  job_.met_refusal = met_refusal;
  job_.putting_bytes = putting_bytes;
  call.note_progress();
  health_.count_list();
  health_.space().note_listed(folder, objects);
  if (!witness) return objects;

  witness->after_list(folder, objects);
  for (const ObjectName& name : expected) {
    if (std::ranges::find(objects, name, &ObjectInfo::name) != objects.end()) continue;
    if (is_missing(name, call)) witness->found_missing(name);
    break;  // one says enough
  }
  return objects;
}

// A listing may be stale, so the object is asked for by name.
bool MeteredBackend::is_missing(const ObjectName& name, Call& call) {
  try {
    std::uint8_t first = 0;
    get(name, 0, {&first, 1}, call);
    return false;
  } catch (const Error& error) {
    return error.fault() == Fault::kNotFound;
  }
}

void MeteredBackend::remove(const ObjectName& name, Call& call) {
  if (const std::shared_ptr<Witness> witness = health_.witness()) witness->before_remove(name);
  try {
    backend_.remove(name, call);
  } catch (const Error& error) {
    if (is_refusal(error, call)) job_.met_refusal = true;
    throw;
  }
  call.note_progress();
  health_.count_remove();
  health_.space().note_removed(name);
  // Clearing away an upload that did not fit makes no room that it did not have.
  if (job_.io_class != IoClass::kUpload && name.starts_with(kShareFolder)) {
    health_.writes().note_room_made();
  }
}

std::optional<Space> MeteredBackend::space(Call& call) {
  // A reader would never list these, and a writer only after its first writes.
  for (const std::string_view folder : {kReserveFolder, kRunFolder}) {
    if (health_.space().lacks_listing_of(std::string(folder))) list(std::string(folder), call);
  }
  const std::uint64_t question = health_.space().note_question(clock_.now());
  const std::optional<Space> said = backend_.space(call);
  if (health_.space().note_answer(said, question)) health_.writes().note_room_made();
  return said;
}

}  // namespace strewfs

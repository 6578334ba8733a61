#include "stripe/format/share_table.h"

#include <exception>

#include "base/buffer.h"
#include "base/error.h"

namespace strewfs {

void write_table(Stripe& stripe, int share, MutableByteView object, Random& random) {
  const HashKind hash = stripe.table_hash;
  if (hash == HashKind::kNone) return;
  const ShareLayout layout(stripe);
  const MutableByteView table = object.subspan(layout.table().offset, layout.table().size);
  // Without it, the catalog would let a holder of the volume key test guesses at the contents.
  random.fill(table.first(kTableSaltBytes));
  MutableByteView rest = table.subspan(kTableSaltBytes);
  for (std::int64_t row = layout.first_row(); row < layout.end_row(); ++row) {
    const Range cell = layout.cell(row);
    copy_bytes(as_bytes(sha2(hash, object.subspan(cell.offset, cell.size - kTagBytes))), rest);
    rest = rest.subspan(digest_size(hash));
  }
  stripe.shares.at(share).table_digest = sha2(hash, table);
}

TableAddress::TableAddress(const Stripe& stripe, const ShareLayout& layout, int share)
    : name(share_name(stripe, share)),
      place(layout.table()),
      digest(stripe.shares.at(share).table_digest) {}

void ShareTable::load(const TableAddress& address, Backend& backend, Call& call) {
  Lock lock(mutex_);
  // The other call is to the same backend, so a hung one still pins only that backend's threads.
  while (!loaded_ && fetching_) fetch_ended_.wait(lock);
  if (loaded_) return;
  fetching_ = true;
  lock.unlock();
  fetch(address, backend, call);
}

void ShareTable::preload(const TableAddress& address, Backend& backend, Call& call) {
  Lock lock(mutex_);
  if (loaded_ || std::exchange(fetching_, true)) return;
  lock.unlock();
  fetch(address, backend, call);
}

void ShareTable::fetch(const TableAddress& address, Backend& backend, Call& call) {
  std::exception_ptr failure;
  try {
    const Buffer table(address.place.size);
    backend.get(address.name, address.place.offset, table.view(), call);
    accept(address, table.view());
  } catch (...) {
    failure = std::current_exception();
  }
  const Lock lock(mutex_);
  fetching_ = false;
  fetch_ended_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

void ShareTable::accept(const TableAddress& address, ByteView table) {
  if (sha2(hash_, table) != address.digest) {
    fail(Fault::kCorrupt, "{} is damaged or forged: its table is not the one that was signed",
         address.name);
  }
  const Lock lock(mutex_);
  if (loaded_) return;
  digests_ = as_text(table.subspan(kTableSaltBytes));
  loaded_ = true;
}

bool ShareTable::lists(std::int64_t row, ByteView cell) const {
  require(loaded_);
  const std::size_t size = digest_size(hash_);
  return std::string_view(digests_).substr((row - first_row_) * size, size) == sha2(hash_, cell);
}

}  // namespace strewfs

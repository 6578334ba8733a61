#include "fuse/page_primer.h"

#include "base/log.h"

namespace strewfs {

// Whatever fails here fails again in the read that follows, which reports it.
void PagePrimer::prime(InodeId id) {
  const Lock lock(priming_);
  if (!vfs_.reader().note_use(id)) return;
  try {
    const std::optional<Buffer> contents = vfs_.reader().read_if_at_hand(id);
    if (!contents) return;
    fuse_bufvec pages{.count = 1, .buf = {{.size = contents->size(), .mem = contents->data()}}};
    fuse_lowlevel_notify_store(session_, static_cast<fuse_ino_t>(id), 0, &pages,
                               FUSE_BUF_NO_SPLICE);
  } catch (const std::exception& failure) {
    log::debug("a file is opened without its pages: {}", failure.what());
  }
}

void PagePrimer::rule_out(InodeId id) {
  const Lock lock(priming_);
  vfs_.reader().note_use(id);
}

void PagePrimer::await_idle() {
  const Lock lock(priming_);
}

}  // namespace strewfs

#include "jobs/metadata.h"

namespace strewfs {

Metadata::Metadata(CatalogStore& catalog, Volume& volume, const Members& members, Duration timeout,
                   std::uint64_t memory_bytes)
    : catalog_(catalog),
      volume_(volume),
      members_(members),
      timeout_(timeout),
      memory_bytes_(memory_bytes) {}

std::unique_ptr<Catalog> Metadata::make_scratch() const {
  return std::make_unique<Catalog>("", volume_.keys().local, memory_bytes_ / 64);
}

std::optional<Error> MetadataWriter::commit_what_fits() {
  try {
    commit();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.fault() != Fault::kFull) throw;
    commit_own();
    return error;
  }
}

void MetadataWriter::commit_if_heavy() {
  if (catalog_.branch_state().ready_bytes > memory_bytes_ / 32) commit_own();
}

}  // namespace strewfs

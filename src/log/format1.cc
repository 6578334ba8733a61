// Format 1 has the first fields of format 2's commit, less the features, and nests them without
// their sizes.
#include "log/format1.h"

#include "base/wire.h"

namespace strewfs {
namespace {

void read_unsized(WireReader& wire, MemberRecord& record) {
  wire(record.id, record.name, record.places);
}

void read_unsized(WireReader& wire, Membership::Former& former) {
  read_unsized(wire, former.record);
  wire(former.successor, former.has_heir, former.is_cleared);
}

void read_unsized(WireReader& wire, Run& run) {
  Run::unsized_fields(run, wire);
}

template <typename T>
void read_unsized(WireReader& wire, std::vector<T>& items) {
  std::uint64_t count = 0;
  for (wire(count); count > 0; --count) read_unsized(wire, items.emplace_back());
}

}  // namespace

Commit decode_format1_commit(std::string_view bytes) {
  Commit commit;
  WireReader wire(bytes);
  wire(commit.id, commit.time, commit.last_change);
  read_unsized(wire, commit.membership.members);
  wire(commit.membership.quorum);
  read_unsized(wire, commit.membership.former);
  wire(commit.lineage);
  for (std::vector<Run>* runs : {&commit.runs, &commit.fallback, &commit.kept}) {
    read_unsized(wire, *runs);
  }
  wire(commit.absorbed);
  commit.last_file_change = commit.last_change;  // for all that is known
  commit.file_change_time = commit.time;
  return commit;
}

}  // namespace strewfs

// Changes a test's volume with nothing but a reader's config, and so the volume key.
//
//   forge CONFIG cells SHARE   changes the first cell of that share of every stripe, and tags it
//   forge CONFIG commit        adds a commit that deletes every name

#include <cstdio>

#include "base/wire.h"
#include "daemon/open_volume.h"
#include "log/runs.h"
#include "log/segment.h"
#include "stripe/format/stripe_codec.h"

namespace strewfs {
namespace {

void on_member(Member& member, RequestGroup::Work work) {
  RequestGroup requests(system_clock());
  requests.start(member, std::move(work));
  if (const auto error = requests.next()->error) throw Error(*error);
}

void forge_cell(OpenVolume& open, const Stripe& stripe, int share) {
  const ObjectName name = share_name(stripe, share);
  const Range place = ShareLayout(stripe).cell(0);
  Member& holder = *find_member(open.members, stripe.shares.at(share).member);
  on_member(holder, [&](Backend& backend, Call& call) {
    Bytes object(share_size(stripe));
    backend.get(name, 0, object, call);
    object[place.offset] ^= 1;
    StripeCodec(open.store, stripe)
        .write_tag(share, 0, std::span(object).subspan(place.offset, place.size));
    backend.remove(name, call);
    backend.put(name, object, call);
  });
}

void forge_commit(OpenVolume& open, Commit commit) {
  std::string records;
  read_catalog(open.volume.replicas(), commit, [&](const Record& record) {
    if (table_of(record.key) == Table::kEntry) append_record(records, record.key, std::nullopt);
  });
  ++commit.id.sequence;
  commit.last_change = commit.id;
  const VolumeKeys stolen(open.volume.keys().ring->at(0).root);
  Replicas without_signature(open.members, open.runtime, stolen);
  const SealedObject object = seal_commit(without_signature, commit, records).object;
  without_signature.copy(commit.id.name(), object, without_signature.online());
}

void forge(const std::vector<std::string>& words) {
  OpenVolume open(load_config(words.at(0)), {});
  const Commit head = find_head(open.volume.replicas()).commit;
  if (words.at(1) == "commit") return forge_commit(open, head);
  read_catalog(open.volume.replicas(), head, [&](const Record& record) {
    if (table_of(record.key) != Table::kStripe) return;
    forge_cell(open, from_wire<StripeRecord>(record.content()).stripe, std::stoi(words.at(2)));
  });
}

}  // namespace
}  // namespace strewfs

int main(int count, char** words) {
  try {
    strewfs::forge({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

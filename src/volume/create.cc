#include "backends/open.h"
#include "volume/ballast.h"
#include "volume/head.h"
#include "volume/names.h"
#include "volume/segment.h"
#include "volume/survey.h"
#include "volume/volume.h"

namespace strewfs {
namespace {

// Runs each member's work side by side, and throws the first error.
void on_each(const Members& members, Clock& clock,
             const std::function<Round::Work(std::size_t)>& work_for) {
  Round round(clock);
  for (std::size_t i = 0; i < members.size(); ++i) round.start(*members[i], work_for(i));
  std::optional<Error> failure;
  while (const std::optional<Round::Outcome> outcome = round.next()) {
    if (!failure) failure = outcome->error;
  }
  if (failure) throw Error(*failure);
}

void require_vacant(Backend& backend, Call& call) {
  backend.create(call);
  for (const std::string_view folder : {kMarkerFolder, kLogFolder}) {
    for (const ObjectInfo& object : backend.list(std::string(folder), call)) {
      if (numbers_in(object.name, 2).empty()) continue;
      fail(Fault::kFailed, "it already holds a volume; mount that one, or choose an empty place");
    }
  }
}

// Two names for one place would put two shares with one provider, and only a look can tell.
void require_own_marker_alone(Backend& backend, Call& call) {
  if (read_markers(backend, call).markers.size() > 1) {
    fail(Fault::kFailed, "it is the same place as another backend; give each a place of its own");
  }
}

}  // namespace

VolumeId create_volume(const Members& members, const Runtime& runtime,
                       const KeyProtection& protection, int largest_parity,
                       const std::function<Changes(const Roster&)>& make_records,
                       const std::optional<SignatureKey>& signature) {
  require_private_key(signature);
  on_each(members, runtime.clock, [](std::size_t) { return require_vacant; });
  on_each(members, runtime.clock, [](std::size_t) { return try_out_backend; });

  const VolumeKeys keys(runtime.random.draw_key(), signature);
  const CommitId first{Epoch{1}, 1};  // below any epoch that a writer draws
  Commit commit{.id = first,
                .time = runtime.clock.calendar(),
                .last_change = first,
                .roster = {.quorum = quorum_for(members.size(), largest_parity)},
                .lineage = {first}};
  std::vector<MemberId> ids;
  for (const auto& member : members) {
    ids.push_back(MemberId{runtime.random.draw<std::uint64_t>() | 1});
    commit.roster.seats.push_back({ids.back(), member->name()});
  }
  std::string encoded;
  for (const auto& [key, value] : make_records(commit.roster)) append_record(encoded, key, value);
  Replicas replicas(members, runtime, keys.metadata, Notary(keys));
  const SealedObject object = seal_commit(replicas, commit, std::move(encoded)).object;
  const std::vector<Marker> markers = split_volume_key(keys, ids, protection, 0, runtime.random);

  try {
    on_each(members, runtime.clock, [&](std::size_t i) {
      return [marker = markers[i], first, object](Backend& backend, Call& call) {
        backend.put(marker.name(), as_bytes(Secret(encode_marker(marker)).reveal()), call);
        backend.put(first.name(), as_bytes(*object), call);
      };
    });
    on_each(members, runtime.clock, [](std::size_t) { return require_own_marker_alone; });
  } catch (const Error&) {
    Round round(runtime.clock);  // leave the places fit for another try
    for (std::size_t i = 0; i < members.size(); ++i) {
      round.start(*members[i], [marker = markers[i].name(), first](Backend& backend, Call& call) {
        backend.remove(first.name(), call);
        backend.remove(marker, call);
      });
    }
    while (round.next()) {
    }
    throw;
  }
  for (std::size_t i = 0; i < members.size(); ++i) members[i]->set_online(ids[i]);
  restore_ballast(replicas);
  return keys.id;
}

}  // namespace strewfs

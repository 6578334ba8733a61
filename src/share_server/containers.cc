#include "share_server/containers.h"

#include "base/error.h"
#include "base/log.h"

namespace strewfs::serve {
namespace {

// A piece of a volume's space reserve is not small, so that giving it up frees a whole container.
constexpr std::uint64_t kSmallBytes = 512 * kKiB;
constexpr std::size_t kLeastSmallToMerge = 8;
constexpr std::size_t kMostRepacked = 256;

bool is_full(std::size_t piece_count, std::uint64_t size_bytes) {
  return piece_count >= kContainerPieces || size_bytes >= kContainerBytes;
}

// One that is full of tiny pieces is not, or it would be merged for ever.
bool is_small(const ContainerUse& use) {
  return use.live_bytes < kSmallBytes && use.stored.size_bytes < use.piece_bytes + kSmallBytes;
}

}  // namespace

void Containers::store(const std::vector<Content>& contents) {
  std::vector<Content> batch;
  std::uint64_t batch_bytes = 0;
  for (const Content& content : contents) {
    batch.push_back(content);
    batch_bytes += content.bytes.size();
    if (!is_full(batch.size(), batch_bytes) && &content != &contents.back()) continue;
    store_one(batch);
    batch.clear();
    batch_bytes = 0;
  }
}

void Containers::store_one(const std::vector<Content>& contents) {
  const Container container = encode_container(contents);
  const Serial serial = storage_.next_serial();
  try {
    storage_.put(Kind::kContainer, serial, as_bytes(container.bytes));
  } catch (const Error&) {
    Leftover leftover{Kind::kContainer, serial};
    for (const Content& content : contents) leftover.pieces.push_back(content.fingerprint);
    index_.add_leftover(leftover);
    throw;
  }
  index_.add_container({serial, container.bytes.size()}, container.entries,
                       [](const Entry&) { return true; });
}

bool Containers::is_spared(const ContainerUse& use) const {
  return spares_strays_ && use.had_strays && storage_.is_inherited(use.stored.serial);
}

void Containers::sweep() {
  index_.walk_leftovers([&](const Leftover& leftover) {
    // A server that starts now could choose its copies, and remove those that are in use here.
    if (index_.may_be_newest_copy(leftover)) return;
    storage_.confirm_turn();
    storage_.remove(leftover.kind, leftover.serial);
    index_.erase_leftover(leftover);
  });
  index_.walk_containers([&](const ContainerUse& use) {
    if (use.live_bytes > 0 || is_spared(use)) return;
    // A server that starts after this sees it as dead too, or prefers a newer copy.
    storage_.confirm_turn();
    storage_.remove(Kind::kContainer, use.stored.serial);
    index_.erase_container(use.stored.serial);
  });
}

std::vector<ContainerUse> Containers::choose_for_repacking() {
  std::vector<ContainerUse> chosen;
  std::vector<ContainerUse> small;
  index_.walk_containers([&](const ContainerUse& use) REQUIRES(repacking_) {
    if (use.live_bytes == 0 || damaged_.contains(use.stored.serial) || is_spared(use)) return;
    if (use.live_bytes < use.piece_bytes / 2) {
      if (chosen.size() < kMostRepacked) chosen.push_back(use);
    } else if (is_small(use) && small.size() < kMostRepacked) {
      small.push_back(use);
    }
  });
  if (small.size() >= kLeastSmallToMerge) chosen.insert(chosen.end(), small.begin(), small.end());
  return chosen;
}

std::vector<std::pair<Fingerprint, Bytes>> Containers::read_live(const Stored& stored) {
  std::vector<std::pair<Fingerprint, Bytes>> live;
  const auto note_damage = [&]() REQUIRES(repacking_) {
    if (!damaged_.insert(stored.serial).second) return;
    log::warning("{} is damaged or missing; the users' strewfs repair replaces what was in it",
                 name_of(Kind::kContainer, stored.serial));
  };
  try {
    const std::vector<Entry> entries = read_entries(storage_, stored);
    const std::string bytes = storage_.get(Kind::kContainer, stored.serial, {0, stored.size_bytes});
    for (const Entry& entry : entries) {
      const Fingerprint& fingerprint = entry.piece.fingerprint;
      const Location here{stored.serial, entry.offset};
      if (index_.locate(fingerprint) != here) continue;
      if (entry.is_intact_in(bytes)) {
        const ByteView piece = entry.bytes_in(bytes);
        live.emplace_back(fingerprint, Bytes(piece.begin(), piece.end()));
      } else if (index_.note_damage(fingerprint, here)) {
        note_damage();
      }
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt && error.fault() != Fault::kNotFound) throw;
    note_damage();
  }
  return live;
}

void Containers::repack() {
  const Lock lock(repacking_);
  std::vector<std::pair<Fingerprint, Bytes>> pieces;
  std::uint64_t pieces_bytes = 0;
  const auto flush = [&] {
    std::vector<Content> contents;
    for (const auto& [fingerprint, bytes] : pieces) contents.push_back({fingerprint, bytes});
    if (!contents.empty()) store_one(contents);
    pieces.clear();
    pieces_bytes = 0;
  };
  for (const ContainerUse& use : choose_for_repacking()) {
    for (auto& piece : read_live(use.stored)) {
      pieces_bytes += piece.second.size();
      pieces.push_back(std::move(piece));
      if (is_full(pieces.size(), pieces_bytes)) flush();
    }
  }
  flush();
}

}  // namespace strewfs::serve

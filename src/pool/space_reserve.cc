#include "pool/space_reserve.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/log.h"
#include "pool/metered_backend.h"

namespace strewfs {
namespace {

constexpr std::size_t kSmallProbeBytes = 256;
constexpr std::size_t kCommitRoomBytes = 64 * kKiB;
constexpr std::string_view kProbeSuffix = "-probe";

ObjectName draw_name(Random& random, std::string_view suffix = {}) {
  return fmt::format("{}/{:016x}{}", kReserveFolder, random.draw<std::uint64_t>(), suffix);
}

bool is_probe(const ObjectName& name) {
  return name.ends_with(kProbeSuffix) &&
         is_reserve_piece(name.substr(0, name.size() - kProbeSuffix.size()));
}

Buffer draw_bytes(Random& random, std::size_t size_bytes) {
  Buffer bytes(size_bytes);
  random.fill(bytes.view());  // a provider may compress zeros away
  return bytes;
}

// Credentials that may put but not delete must not make a probe fail.
bool try_to_remove(Backend& backend, const ObjectName& name, Call& call) {
  try {
    backend.remove(name, call);
    return true;
  } catch (const Error& error) {
    log::debug("{} is left behind: {}", name, error.what());
    return false;
  }
}

bool drop_one_piece(Backend& backend, Call& call) {
  for (const ObjectInfo& object : backend.list(std::string(kReserveFolder), call)) {
    if (is_reserve_piece(object.name) || is_probe(object.name)) {
      return try_to_remove(backend, object.name, call);
    }
  }
  return false;
}

// Some servers keep the part that they had room for.
void put_whole_or_nothing(Backend& backend, const ObjectName& name, ByteView bytes, Call& call) {
  try {
    backend.put(name, bytes, call);
  } catch (const RefusedPut&) {
    try_to_remove(backend, name, call);
    throw;
  }
}

}  // namespace

bool is_reserve_piece(const ObjectName& name) {
  const std::string_view leaf = std::string_view(name).substr(name.find('/') + 1);
  return leaf.size() == 16 && leaf.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void put_reserve_piece(Backend& backend, const Key& seed, Call& call) {
  const auto random = make_stream_random(seed);
  const ObjectName name = draw_name(*random);
  put_whole_or_nothing(backend, name, draw_bytes(*random, kReservePieceBytes).view(), call);
}

void put_even_if_full(Backend& backend, const ObjectName& name, ByteView bytes, Call& call) {
  // Once the object's own size has been given up in vain, and a piece more, room is not the cause.
  for (std::size_t pieces_left = divide_up(bytes.size(), kReservePieceBytes) + 1;; --pieces_left) {
    try {
      backend.put(name, bytes, call);
      return;
    } catch (const RefusedPut&) {
      if (pieces_left == 0 || !drop_one_piece(backend, call)) throw;
    }
  }
}

void put_into_reserve(Backend& backend, const ObjectName& name, ByteView bytes, const Key& seed,
                      Call& call) {
  put_even_if_full(backend, name, bytes, call);
  const auto random = make_stream_random(seed);
  const ObjectName probe = draw_name(*random, kProbeSuffix);
  put_even_if_full(backend, probe, draw_bytes(*random, kCommitRoomBytes).view(), call);
  try_to_remove(backend, probe, call);
}

void probe_writes(Backend& backend, const WriteBlock::Trial& trial, const Key& seed, Call& call) {
  const auto random = make_stream_random(seed);
  if (trial.starts_small) {
    const ObjectName name = draw_name(*random, kProbeSuffix);
    put_even_if_full(backend, name, draw_bytes(*random, kSmallProbeBytes).view(), call);
  }

  std::size_t pieces = 0;
  for (const ObjectInfo& object : backend.list(std::string(kReserveFolder), call)) {
    if (is_reserve_piece(object.name) && object.size_bytes >= kReservePieceBytes) {
      ++pieces;
    } else if (is_reserve_piece(object.name) || is_probe(object.name)) {
      try_to_remove(backend, object.name, call);
    }
  }
  for (; pieces < trial.reserve_pieces; ++pieces)
    put_reserve_piece(backend, random->draw_key(), call);

  if (trial.starts_small && trial.size_bytes <= kSmallProbeBytes) return;
  const ObjectName name = draw_name(*random, kProbeSuffix);
  put_whole_or_nothing(backend, name, draw_bytes(*random, trial.size_bytes).view(), call);
  try_to_remove(backend, name, call);
}

}  // namespace strewfs

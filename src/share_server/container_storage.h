#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace strewfs::serve {

// Names a container or a recipe: the server's turn, then a count. Later ones compare greater.
using Serial = std::array<std::uint8_t, 16>;
// Keyed, so that no user can search for two cells with one fingerprint.
using Fingerprint = std::array<std::uint8_t, 16>;

enum class Kind : std::uint8_t { kContainer, kRecipe };

struct Stored {
  Serial serial{};
  std::uint64_t size_bytes = 0;
};

// The server's backend, with the names of what lies there. Calls fail as the backend's do.
// Thread-safe.
class ContainerStorage {
 public:
  static constexpr int kFolders = 64;  // of each kind

  // Takes the next turn, which ends that of any server before. Only if `may_create` is a place
  // without a marker taken for a new one: it could be a mount point that is not mounted.
  ContainerStorage(std::shared_ptr<Backend> backend, bool may_create);

  // Throws kUnavailable if another server has started on this backend.
  void confirm_turn();

  // `owner` is empty for bytes that all users may have in common.
  Fingerprint fingerprint(std::string_view owner, ByteView bytes) const;
  Serial next_serial();
  // Whether a server before this one wrote it.
  bool is_inherited(const Serial& serial) const;
  bool is_first_turn() const { return turn_ >> 32 == 1; }

  void put(Kind kind, const Serial& serial, ByteView bytes);
  std::string get(Kind kind, const Serial& serial, Range range);
  void remove(Kind kind, const Serial& serial);
  std::vector<Stored> list(Kind kind, int folder);

 private:
  const std::shared_ptr<Backend> backend_;
  std::array<std::uint8_t, 16> key_{};
  std::uint64_t turn_ = 0;
  std::atomic<std::uint64_t> count_ = 0;
};

ObjectName name_of(Kind kind, const Serial& serial);

}  // namespace strewfs::serve

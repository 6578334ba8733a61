#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "coding/schemes/coding.h"
#include "crypto/key.h"
#include "crypto/sha2.h"
#include "pool/member.h"

// What a stripe is on the backends. Its written bytes are cut into rows, each row is encoded into
// one cell for each share, and each share is one object:
//
//   share = [key cell] cell cell ... [table] [trailer]
//
// A tag follows every cell, so a read fetches and verifies only the cells that it needs. The key
// cell is there under schemes that split a key, the table (share_table.h) on a signed volume, and
// the trailer (share_trailer.h) under a convergent scheme. ShareLayout says where each part lies,
// StripeCodec makes and checks the cells, and docs/format.md has the bytes.
namespace strewfs {

// NOLINTBEGIN(performance-enum-size)
// One writer's turn. Later turns have higher numbers, and no two writers draw the same.
enum class Epoch : std::uint64_t { kNone = 0 };
// What extents call a stripe's bytes. It stays when they are encoded anew under another id, so
// neither files nor snapshots notice.
enum class StripeNumber : std::uint64_t {};
// Whoever writes from one state directory. Format 1 names none.
enum class MachineId : std::uint64_t { kNone = 0 };
// NOLINTEND(performance-enum-size)

// Names one encoding of a stripe, and fixes its keys.
struct StripeId {
  std::array<std::uint8_t, 16> bytes{};

  auto operator<=>(const StripeId&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.bytes); }
};

struct Share {
  MemberId member = MemberId::kNone;      // kNone: never stored, for want of a backend
  Epoch epoch = Epoch::kNone;             // of the writer that stored it
  std::uint32_t revision = 0;             // 0 at first; a repair draws another, and so a new name
  MachineId uploader = MachineId::kNone;  // the stripe's record stores it
  std::string table_digest;               // on a signed volume; the stripe stores it

  bool operator==(const Share&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.member, self.epoch, self.revision); }
};

// What several volumes share so that their convergent stripes have equal cells. It opens nothing
// by itself. Empty where the volume uses a key of its own.
struct GroupKey {
  std::string bytes;

  ~GroupKey() { wipe({reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()}); }
  // The key for `purpose`: the group's if there is one, else derived from `own`.
  Key derive(std::string_view purpose, const Key& own) const {
    return (bytes.empty() ? own : Key(as_bytes(bytes))).derive(purpose);
  }

  bool operator==(const GroupKey&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.bytes); }
};

// A stripe on the backends: with the volume key, all that is needed to read it.
struct Stripe {
  StripeId id;
  std::uint32_t key_number = 0;
  Coding coding;                          // may be narrower than its policy's
  HashKind table_hash = HashKind::kNone;  // kNone: its shares have no tables
  std::uint64_t size_bytes = 0;
  std::vector<std::uint32_t> row_sizes;  // only where rows vary in length
  std::vector<Share> shares;
  GroupKey group;
  // It is narrower to suit the space or the providers, and not because backends were away. The
  // stripe's record stores this.
  bool is_fitted = false;

  // Whether a join has found it freed, and lists it only for the snapshots that name it.
  bool is_gone() const {
    return std::ranges::count(shares, MemberId::kNone, &Share::member) == std::ssize(shares);
  }

  bool operator==(const Stripe&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.id, self.key_number, self.coding, self.size_bytes, self.row_sizes, self.shares,
         self.group, self.table_hash);
    if (self.table_hash == HashKind::kNone) return;
    for (auto& share : self.shares) wire(share.table_digest);
  }
};

// How a policy wants its stripes stored.
struct StripeSpec {
  Coding coding;
  // Empty for all. Under a convergent scheme, share i goes to the i-th or nowhere.
  std::vector<MemberId> members;
  std::uint64_t stripe_size = 0;
  GroupKey group;
  bool keeps_data = false;  // it is not narrowed to use the space; not stored

  bool operator==(const StripeSpec&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.coding, self.members, self.stripe_size, self.group);
  }
};

// "data/XX/ID-SHARE-EPOCH-REVISION-UPLOADER" in hex, XX being the id's first byte. The last part is
// left out if there is no uploader.
ObjectName share_name(const Stripe& stripe, int share);
// The size of each share's object.
std::uint64_t share_size(const Stripe& stripe);
// The folders that hold shares.
std::vector<std::string> share_folders();
// The epoch in a name that share_name could have made; nothing for any other name.
std::optional<Epoch> epoch_of_share(const ObjectName& name);

}  // namespace strewfs

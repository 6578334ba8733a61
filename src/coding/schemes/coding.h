#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strewfs {

constexpr int kMaxShares = 64;

// The numbers of both enums are stored.
enum class SchemeKind : std::uint8_t {
  kRs = 0,
  kAes = 1,
  kChacha = 2,
  kSsms = 3,
  kAontRs = 4,
  kCaontRs = 5,
  kShamir = 6,
  kSecureRaid = 7,
};

enum class CipherKind : std::uint8_t {
  kNone = 0,
  kAes128Ctr = 1,
  kAes192Ctr = 2,
  kAes256Ctr = 3,
  kAes128Gcm = 4,
  kAes192Gcm = 5,
  kAes256Gcm = 6,
  kAes128Cbc = 7,
  kAes192Cbc = 8,
  kAes256Cbc = 9,
  kChacha20 = 10,
};

// How bytes become shares.
struct Coding {
  SchemeKind scheme = SchemeKind::kAes;
  CipherKind cipher = CipherKind::kAes256Ctr;
  int data = 1;    // k
  int parity = 0;  // r
  // z: this many shares reveal nothing even with the volume key. 0 for rs, aes and chacha;
  // always k - 1 for aont-rs and caont-rs.
  int secrecy = 0;
  std::uint32_t cell_size = 16 * 1024;  // a multiple of 64

  int share_count() const;  // n
  int shares_to_read() const { return share_count() - parity; }
  // Stored bytes for each byte written, tags aside.
  double overhead() const { return static_cast<double>(share_count()) / data; }

  bool operator==(const Coding&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.scheme, self.cipher, self.data, self.parity, self.secrecy, self.cell_size);
  }
};

// Where a scheme's `secrecy` comes from.
enum class SecrecyRule : std::uint8_t {
  kNone,         // z = 0; n = k + r
  kBelowData,    // any 1 <= z <= k - 1; n = k + r
  kAllButOne,    // z = k - 1 >= 1; n = k + r
  kExtraShares,  // any z >= 1; n = k + z + r
};

struct SchemeTraits {
  SchemeKind kind;
  std::string_view name;  // as the config spells it
  SecrecyRule secrecy_rule;
  CipherKind default_cipher;
  // Equal rows give equal cells: rows are chunks of any length, and share i keeps its backend.
  bool convergent;
};

const SchemeTraits& traits_of(SchemeKind scheme);
std::vector<SchemeTraits> all_schemes();

std::string_view name_of(CipherKind cipher);
std::vector<CipherKind> all_ciphers();

// Why `coding` cannot be used, with the mend, in the config's words; nothing if it can.
std::optional<std::string> find_flaw(const Coding& coding);

}  // namespace strewfs

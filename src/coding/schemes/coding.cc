#include "coding/schemes/coding.h"

#include <algorithm>
#include <array>

#include "coding/schemes/scheme.h"

namespace strewfs {
namespace {

constexpr std::array kSchemes = {
    &kRsScheme,     &kAesScheme,     &kChachaScheme, &kSsmsScheme,
    &kAontRsScheme, &kCaontRsScheme, &kShamirScheme, &kSecureRaidScheme,
};

constexpr std::uint32_t kCellSizeStep = 64;
constexpr std::uint32_t kMaxCellSize = 1 * kMiB;

using Flaw = std::optional<std::string>;

const SchemeDefinition* find_definition(SchemeKind scheme) {
  for (const SchemeDefinition* definition : kSchemes) {
    if (definition->traits.kind == scheme) return definition;
  }
  return nullptr;
}

Flaw find_count_flaw(const Coding& coding, const SchemeTraits& traits) {
  if (coding.data < 1) return fmt::format("data is {}; set it to 1 or more", coding.data);
  if (coding.parity < 0) return fmt::format("parity is {}; set it to 0 or more", coding.parity);
  const bool extra = traits.secrecy_rule == SecrecyRule::kExtraShares;
  const std::int64_t shares =
      std::int64_t{coding.data} + coding.parity + (extra ? coding.secrecy : 0);
  if (shares <= kMaxShares) return std::nullopt;
  return fmt::format(
      "data {}{} + parity {} makes {} shares, but the limit is {}; lower one of them", coding.data,
      extra ? fmt::format(" + secrecy {}", coding.secrecy) : "", coding.parity, shares, kMaxShares);
}

Flaw find_secrecy_flaw(const Coding& coding, const SchemeTraits& traits) {
  const SecrecyRule rule = traits.secrecy_rule;
  if (rule == SecrecyRule::kNone) {
    if (coding.secrecy == 0) return std::nullopt;
    return fmt::format(
        "scheme {} cannot give secrecy {}; remove secrecy, or choose ssms or secure-raid",
        traits.name, coding.secrecy);
  }
  if (rule == SecrecyRule::kExtraShares) {
    if (coding.secrecy >= 1) return std::nullopt;
    return fmt::format("scheme {} cannot have secrecy {}; set it to 1 or more", traits.name,
                       coding.secrecy);
  }
  const int most = coding.data - 1;
  if (most < 1) {
    return fmt::format(
        "scheme {} needs data of 2 or more, or one share would hold everything; raise data, "
        "which takes another backend or less parity",
        traits.name);
  }
  if (rule == SecrecyRule::kAllButOne && coding.secrecy != most) {
    return fmt::format("scheme {} with data {} always gives secrecy {}, not {}; remove secrecy",
                       traits.name, coding.data, most, coding.secrecy);
  }
  if (coding.secrecy < 1 || coding.secrecy > most) {
    return fmt::format(
        "scheme {} with data {} cannot give secrecy {}; set secrecy from 1 to {} (data - 1)",
        traits.name, coding.data, coding.secrecy, most);
  }
  return std::nullopt;
}

Flaw find_cell_size_flaw(std::uint32_t cell_size) {
  if (cell_size > 0 && cell_size <= kMaxCellSize && cell_size % kCellSizeStep == 0) {
    return std::nullopt;
  }
  return fmt::format(
      "cell_size is {} bytes; set it to a multiple of {} up to {} MiB, such as 16KiB", cell_size,
      kCellSizeStep, kMaxCellSize / kMiB);
}

}  // namespace

int Coding::share_count() const {
  const bool extra = traits_of(scheme).secrecy_rule == SecrecyRule::kExtraShares;
  return data + parity + (extra ? secrecy : 0);
}

const SchemeDefinition& definition_of(SchemeKind scheme) {
  const SchemeDefinition* definition = find_definition(scheme);
  if (definition == nullptr) {
    fail(Fault::kCorrupt, "scheme number {} is unknown", static_cast<int>(scheme));
  }
  return *definition;
}

const SchemeTraits& traits_of(SchemeKind scheme) {
  return definition_of(scheme).traits;
}

std::vector<SchemeTraits> all_schemes() {
  std::vector<SchemeTraits> traits(kSchemes.size());
  std::ranges::transform(kSchemes, traits.begin(), &SchemeDefinition::traits);
  return traits;
}

std::optional<std::string> find_flaw(const Coding& coding) {
  const SchemeDefinition* definition = find_definition(coding.scheme);
  if (definition == nullptr) {
    return fmt::format("scheme number {} is unknown; use a newer strewfs",
                       static_cast<int>(coding.scheme));
  }
  if (std::ranges::count(all_ciphers(), coding.cipher) == 0) {
    return fmt::format("cipher number {} is unknown; use a newer strewfs",
                       static_cast<int>(coding.cipher));
  }
  if (definition->find_cipher_flaw != nullptr) {
    if (Flaw flaw = definition->find_cipher_flaw(coding.cipher)) return flaw;
  }
  if (Flaw flaw = find_count_flaw(coding, definition->traits)) return flaw;
  if (Flaw flaw = find_secrecy_flaw(coding, definition->traits)) return flaw;
  return find_cell_size_flaw(coding.cell_size);
}

}  // namespace strewfs

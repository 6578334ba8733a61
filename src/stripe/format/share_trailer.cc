#include "stripe/format/share_trailer.h"

#include "base/error.h"
#include "base/wire.h"
#include "stripe/format/share_layout.h"

namespace strewfs {
namespace {

constexpr std::string_view kMagic = "strewcel";
constexpr std::size_t kSizeBytes = 4;

}  // namespace

std::string make_trailer(const Stripe& stripe) {
  if (!traits_of(stripe.coding.scheme).convergent) return {};
  const ShareLayout layout(stripe);
  std::vector<std::uint32_t> lengths;
  for (std::int64_t row = layout.first_row(); row < layout.end_row(); ++row) {
    lengths.push_back(layout.cell(row).size - kTagBytes);
  }
  std::string trailer = to_wire(lengths);
  const std::size_t list_bytes = trailer.size();
  for (std::size_t i = kSizeBytes; i-- > 0;) trailer += static_cast<char>(list_bytes >> (8 * i));
  return trailer += kMagic;
}

void write_trailer(const Stripe& stripe, MutableByteView object) {
  const std::string trailer = make_trailer(stripe);
  if (!trailer.empty()) copy_bytes(as_bytes(trailer), object.last(trailer.size()));
}

std::vector<std::uint32_t> find_cells(ByteView object, std::size_t most_cells) {
  if (object.size() < kSizeBytes + kMagic.size() || !as_text(object).ends_with(kMagic)) return {};
  const ByteView before = object.first(object.size() - kSizeBytes - kMagic.size());
  std::size_t list_bytes = 0;
  for (const std::uint8_t byte : object.subspan(before.size(), kSizeBytes)) {
    list_bytes = list_bytes << 8 | byte;
  }
  if (list_bytes > before.size()) return {};

  try {
    WireReader wire(as_text(before.last(list_bytes)));
    std::uint64_t count = 0;
    wire(count);
    if (count > most_cells || count > list_bytes) return {};
    std::vector<std::uint32_t> lengths(count);
    std::uint64_t cells_end = 0;
    for (std::uint32_t& length : lengths) {
      wire(length);
      cells_end += length + kTagBytes;
    }
    if (wire.rest().empty() && cells_end <= before.size() - list_bytes) return lengths;
  } catch (const Error&) {
    // It only looked like a trailer.
  }
  return {};
}

}  // namespace strewfs

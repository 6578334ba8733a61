#include "stripe/read/share_scan.h"

#include <algorithm>

#include "pool/backend_health.h"

namespace strewfs {
namespace {

// Of all shares together.
constexpr std::uint64_t kMostBatchBytes = 16 * kMiB;

// Fills `out` up to the last of `ends` that the object reaches, and returns that end.
std::uint64_t get_what_there_is(Backend& backend, Call& call, const ObjectName& name,
                                std::uint64_t offset, const std::vector<std::uint64_t>& ends,
                                MutableByteView out) {
  std::uint64_t filled_bytes = 0;
  const auto reaches = [&](std::uint64_t end) {
    try {
      backend.get(name, offset + filled_bytes, out.first(end).subspan(filled_bytes), call);
      filled_bytes = end;
      return true;
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      return false;
    }
  };
  if (reaches(ends.back())) return filled_bytes;
  for (std::size_t low = 0, high = ends.size() - 1; low < high;) {
    const std::size_t middle = (low + high) / 2;
    if (reaches(ends[middle])) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return filled_bytes;
}

ShareCondition condition_after(Fault fault) {
  if (fault == Fault::kNotFound) return ShareCondition::kMissing;
  return fault == Fault::kCorrupt ? ShareCondition::kDamaged : ShareCondition::kUnreachable;
}

}  // namespace

ShareScan::ShareScan(const StoreOptions& options, const Stripe& stripe, StripeCodec& codec)
    : options_(options),
      stripe_(stripe),
      codec_(codec),
      layout_(stripe),
      row_(layout_.first_row() - 1),
      batch_end_row_(layout_.first_row()),
      reels_(stripe.shares.size()),
      good_cells_(stripe.shares.size()),
      health_(stripe.shares.size()) {
  for (int share = 0; share < std::ssize(reels_); ++share) {
    const MemberId id = stripe.shares[share].member;
    Member* member = find_member(options.members, id);
    reels_[share].member = member;
    if (layout_.table().size > 0)
      reels_[share].table = std::make_shared<ShareTable>(stripe, layout_);
    if (id == MemberId::kNone) {
      note(share, ShareCondition::kMissing, "it was never stored");
    } else if (member == nullptr && options.has_left(id)) {
      note(share, ShareCondition::kMissing, "its backend has left");
    } else if (member == nullptr) {
      note(share, ShareCondition::kUnreachable, "its backend is offline");
    } else if (!member->online() && !member->health().is_outsider()) {
      // An outsider never comes online, but its shares prove themselves.
      note(share, ShareCondition::kUnreachable, member->name() + ": " + member->report().problem);
    }
  }
}

bool ShareScan::next_row() {
  if (++row_ == layout_.end_row()) return false;
  if (row_ == batch_end_row_) fetch_batch();
  const Range place = layout_.cell(row_);
  const std::uint64_t offset = place.offset - batch_offset_;
  for (int share = 0; share < std::ssize(reels_); ++share) {
    good_cells_[share] = {};
    const Reel& reel = reels_[share];
    if (!reel.batch) continue;
    const ByteView tagged = reel.batch->bytes.view().subspan(offset, place.size);
    const bool is_there = offset + place.size <= reel.batch->filled_bytes;
    const bool is_tagged = is_there && codec_.verify(share, row_, tagged);
    if (is_tagged && (!reel.table || reel.table->lists(row_, without_tag(tagged)))) {
      good_cells_[share] = without_tag(tagged);
    } else if (health_[share].condition == ShareCondition::kGood) {
      note(share, ShareCondition::kDamaged,
           fmt::format("{}: {} is {}", reel.member->name(), share_name(stripe_, share),
                       is_tagged  ? "forged"
                       : is_there ? "damaged"
                                  : "cut short"));
    }
  }
  return true;
}

void ShareScan::fetch_batch() {
  const std::uint64_t most_bytes =
      std::min(kMostBatchBytes, options_.read_memory_bytes / 4) / reels_.size();
  batch_offset_ = layout_.cell(row_).offset;
  std::vector<std::uint64_t> ends;
  do {
    ends.push_back(layout_.cell(batch_end_row_++).end() - batch_offset_);
  } while (batch_end_row_ < layout_.end_row() && ends.back() < most_bytes);

  RequestGroup requests(options_.runtime.clock);
  std::vector<int> asked;
  for (int share = 0; share < std::ssize(reels_); ++share) {
    Reel& reel = reels_[share];
    if (reel.given_up) continue;
    reel.batch = nullptr;  // first, so that its memory is used again
    reel.batch = std::make_shared<Batch>(Batch{Buffer(ends.back())});
    asked.push_back(share);
    requests.start(
        *reel.member,
        [batch = reel.batch, table = reel.table, address = TableAddress(stripe_, layout_, share),
         offset = batch_offset_, ends](Backend& backend, Call& call) {
          if (table) table->load(address, backend, call);
          batch->filled_bytes =
              get_what_there_is(backend, call, address.name, offset, ends, batch->bytes.view());
        },
        IoClass::kReadAhead);
  }
  while (const auto outcome = requests.next()) {
    if (!outcome->error) continue;
    const int share = asked[outcome->index];
    const ShareCondition condition = condition_after(outcome->error->fault());
    note(share, condition, outcome->error->what());
    reels_[share].given_up = condition;  // without its table, none of its cells can be trusted
    reels_[share].batch = nullptr;
  }
}

void ShareScan::note(int share, ShareCondition condition, std::string problem) {
  if (condition > health_[share].condition) health_[share] = {condition, std::move(problem)};
  if (condition == ShareCondition::kDamaged) return;  // its other cells may be good
  reels_[share].given_up = condition;
  reels_[share].batch = nullptr;
}

// How many more good cells the row needs.
std::ptrdiff_t ShareScan::shortfall() const {
  const Coding& coding = stripe_.coding;
  const int needed = row_ == kKeyRow ? coding.secrecy + 1 : coding.shares_to_read();
  return needed - std::ranges::count(good_cells_, false, &ByteView::empty);
}

bool ShareScan::row_is_readable() const {
  return shortfall() <= 0;
}

bool ShareScan::row_may_be_readable() const {
  return shortfall() <= std::ranges::count(reels_, ShareCondition::kUnreachable, &Reel::given_up);
}

}  // namespace strewfs

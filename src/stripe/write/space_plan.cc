#include "stripe/write/space_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "stripe/format/share_layout.h"

namespace strewfs {
namespace {

// Every backend holds the whole log, which grows with the volume. So one that fills early keeps
// this part of what is still to be written free, and gives it up as the volume fills.
constexpr std::int64_t kDataPerMetadataByte = 256;
constexpr std::int64_t kMostMetadataBytes = 256 * kMiB;

}  // namespace

Shapes Shapes::of(const Coding& coding, std::size_t width, bool keeps_data) {
  const std::size_t narrowing = keeps_data ? 0 : coding.data - least_data(coding);
  return {coding, width, width - std::min(narrowing, width)};
}

Coding Shapes::coding_at(std::size_t narrower_width) const {
  Coding narrower = coding;
  narrower.data -= static_cast<int>(width - narrower_width);
  return narrower;
}

int least_data(const Coding& coding) {
  const SecrecyRule rule = traits_of(coding.scheme).secrecy_rule;
  const bool from_data = rule == SecrecyRule::kBelowData || rule == SecrecyRule::kAllButOne;
  return from_data ? coding.secrecy + 1 : 1;
}

std::uint64_t share_bytes_for(const Coding& coding, std::uint64_t written_bytes) {
  const std::uint64_t bytes = divide_up(written_bytes, coding.data);
  return bytes + (divide_up(bytes, coding.cell_size) * 4 * kTagBytes);
}

SpacePlan::SpacePlan(std::vector<Bin> bins, const Shapes& shapes)
    : bins_(std::move(bins)), shapes_(shapes) {
  std::map<std::size_t, Lane> lanes;
  for (std::size_t index = 0; index < bins_.size(); ++index) {
    const Bin& bin = bins_[index];
    Lane& lane = lanes.try_emplace(bin.lane, Lane{index}).first->second;
    const Bin& best = bins_[lane.best];
    if (std::tie(bin.room.bytes, best.burden) > std::tie(best.room.bytes, bin.burden)) {
      lane.best = index;
    }
    lane.bytes = std::min(lane.bytes + std::max<std::int64_t>(bin.room.bytes, 0), kUnlimitedBytes);
  }
  for (const auto& [number, lane] : lanes) lanes_.push_back(lane);
  std::ranges::stable_sort(lanes_, std::greater(), &Lane::bytes);
  most_width_ = std::min(shapes_.width, lanes_.size());
  if (most_width_ < shapes_.least_width) return;

  const std::int64_t overhead = static_cast<std::int64_t>(shapes_.width) - shapes_.coding.data;
  const std::int64_t paying_height = std::max(greatest_height(most_width_), lanes_[overhead].bytes);
  height_ = std::min(paying_height, greatest_height(shapes_.least_width));
  starts_narrow_ = height_ < paying_height;
  std::int64_t stored_bytes = 0;
  for (const Lane& lane : lanes_) stored_bytes += std::min(lane.bytes, height_);
  data_bytes_ = std::min(stored_bytes, static_cast<std::int64_t>(most_width_) * height_) -
                (overhead * height_);
}

// How high stripes of that width can get. Whichever lanes are in each, the rest must fill the
// places that those leave.
std::int64_t SpacePlan::greatest_height(std::size_t width) const {
  std::int64_t rest_bytes = 0;
  for (const Lane& lane : lanes_) rest_bytes += lane.bytes;
  std::int64_t height = rest_bytes;
  for (std::size_t taken = 0; taken < width; ++taken) {
    height = std::min(height, rest_bytes / static_cast<std::int64_t>(width - taken));
    rest_bytes -= lanes_[taken].bytes;
  }
  return height;
}

std::uint64_t SpacePlan::storable_bytes() const {
  if (data_bytes_ >= kUnlimitedBytes) return kUnlimitedBytes;
  const std::uint64_t cell_bytes = shapes_.coding.cell_size;
  return data_bytes_ / (cell_bytes + kTagBytes) * cell_bytes;
}

std::int64_t SpacePlan::metadata_allowance(const Room& room) const {
  return std::min({data_bytes_ / kDataPerMetadataByte, room.size_bytes / 8, kMostMetadataBytes});
}

SpacePlan::Choice SpacePlan::choose(std::uint64_t written_bytes) const {
  require(most_width_ >= shapes_.least_width);
  for (const bool spares_metadata : {true, false}) {
    for (std::size_t step = 0; shapes_.least_width + step <= most_width_; ++step) {
      const std::size_t width = starts_narrow_ ? shapes_.least_width + step : most_width_ - step;
      const std::int64_t share_bytes = share_bytes_for(shapes_.coding_at(width), written_bytes);
      std::vector<Lane> able = lanes_;
      std::erase_if(able, [&](const Lane& lane) {
        const Room& room = bins_[lane.best].room;
        return room.bytes - (spares_metadata ? metadata_allowance(room) : 0) < share_bytes;
      });
      if (able.size() >= width) return pick(std::move(able), width, share_bytes);
    }
  }
  return least_overdraft(written_bytes);
}

SpacePlan::Choice SpacePlan::pick(std::vector<Lane> lanes, std::size_t width,
                                  std::int64_t share_bytes) const {
  std::ranges::sort(lanes, {}, [&](const Lane& lane) {
    const bool is_needed = lane.bytes + share_bytes > height_;
    return std::tuple(is_needed ? -lane.bytes : 0, bins_[lane.best].burden, lane.best);
  });
  Choice choice{.coding = shapes_.coding_at(width), .fits = true};
  for (std::size_t i = 0; i < width; ++i) choice.bins.push_back(lanes[i].best);
  std::ranges::sort(choice.bins);
  return choice;
}

SpacePlan::Choice SpacePlan::least_overdraft(std::uint64_t written_bytes) const {
  std::vector<std::size_t> bins;
  for (const Lane& lane : lanes_) bins.push_back(lane.best);
  std::ranges::stable_sort(bins, std::greater(),
                           [&](std::size_t bin) { return bins_[bin].room.bytes; });
  const auto overdraft = [&](std::size_t width) {
    const std::int64_t share_bytes = share_bytes_for(shapes_.coding_at(width), written_bytes);
    return share_bytes - bins_[bins[width - 1]].room.bytes;
  };
  std::size_t best = most_width_;
  for (std::size_t width = most_width_; width >= shapes_.least_width; --width) {
    if (overdraft(width) < overdraft(best)) best = width;
  }
  bins.resize(best);
  std::ranges::sort(bins);
  return {shapes_.coding_at(best), std::move(bins)};
}

}  // namespace strewfs

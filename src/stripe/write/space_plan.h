#pragma once

#include <cstdint>
#include <vector>

#include "coding/schemes/coding.h"
#include "pool/rooms.h"

// The arithmetic of unequal backends, with no I/O and no state.
//
// A stripe puts one share in each of several *lanes*, and all but a fixed number of its shares are
// data. Picture the shares of all stripes laid on top of each other, up to some *height*. No lane
// can hold more than that height, and each unit of height costs the shares that are not data. So
// height pays for as long as enough lanes reach that high, and these rules get all that can be had:
//
//   - A stripe is as wide as the lanes with room allow, so stripes narrow as small backends fill.
//   - Where lanes would run out before that could end, it is as narrow as it may be from the start.
//   - A lane whose room reaches the final height is in every stripe. The others take turns.
namespace strewfs {

// The shapes that a stripe may take. A narrower one has less `data`, and nothing else changes.
struct Shapes {
  Coding coding;          // of the widest
  std::size_t width = 0;  // its shares to store: fewer than the coding's costs parity
  std::size_t least_width = 0;

  // Those up to `width` shares of `coding`; only that one if it `keeps_data`.
  static Shapes of(const Coding& coding, std::size_t width, bool keeps_data);
  Coding coding_at(std::size_t narrower_width) const;
};

// The least `data` with which `coding` keeps its secrecy.
int least_data(const Coding& coding);

// Errs high, to cover tags and padding.
std::uint64_t share_bytes_for(const Coding& coding, std::uint64_t written_bytes);

// A backend, as the plan sees it.
struct Bin {
  Room room;
  std::size_t lane = 0;      // a stripe has one share at most among the bins of a lane
  std::uint64_t burden = 0;  // of bins that are as good otherwise, the lower goes first
};

class SpacePlan {
 public:
  struct Choice {
    Coding coding;
    std::vector<std::size_t> bins;  // their indexes, ascending
    bool fits = false;              // if not, it is the choice that takes the least of a headroom
  };

  SpacePlan(std::vector<Bin> bins, const Shapes& shapes);

  // The written bytes that still fit.
  std::uint64_t storable_bytes() const;
  // There must be lanes for the narrowest shape.
  Choice choose(std::uint64_t written_bytes) const;

 private:
  struct Lane {
    std::size_t best = 0;    // the bin with the most room
    std::int64_t bytes = 0;  // of all its bins
  };

  std::int64_t greatest_height(std::size_t width) const;
  std::int64_t metadata_allowance(const Room& room) const;
  Choice pick(std::vector<Lane> lanes, std::size_t width, std::int64_t share_bytes) const;
  Choice least_overdraft(std::uint64_t written_bytes) const;

  const std::vector<Bin> bins_;
  const Shapes shapes_;
  std::vector<Lane> lanes_;  // the roomiest first
  std::size_t most_width_ = 0;
  std::int64_t height_ = 0;
  std::int64_t data_bytes_ = 0;  // of all data shares up to that height
  bool starts_narrow_ = false;
};

}  // namespace strewfs

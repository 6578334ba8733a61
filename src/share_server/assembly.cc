#include "share_server/assembly.h"

#include <utility>

#include "base/error.h"

namespace strewfs::serve {
namespace {

// A piece moves only when it is repacked, which seldom happens twice in one read.
constexpr int kMostAttempts = 4;

class Assembly {
 public:
  Assembly(ContainerStorage& storage, Index& index, const Recipe& recipe, Range range)
      : storage_(storage), index_(index), recipe_(recipe), range_(range), out_(range.size, '\0') {}

  std::string run() && {
    std::vector<Want> wants = place_all_but_pieces();
    for (int attempt = 0; !wants.empty(); ++attempt) {
      if (attempt == kMostAttempts) fail(Fault::kUnavailable, "an object's pieces keep moving");
      wants = fetch(std::move(wants));
    }
    if (!damage_.empty()) {
      fail(Fault::kCorrupt, "{} of {} is damaged: {}; that user's strewfs repair replaces it",
           recipe_.path, recipe_.user, damage_);
    }
    return std::move(out_);
  }

 private:
  struct Want {
    std::size_t piece = 0;
    Range range;  // in the object
    Location location;
  };

  void place(std::uint64_t offset, std::string_view bytes) {
    const Range part = range_.intersect({offset, bytes.size()});
    if (part.size == 0) return;
    bytes.copy(out_.data() + (part.offset - range_.offset), part.size, part.offset - offset);
  }

  std::vector<Want> place_all_but_pieces() {
    std::vector<Want> wants;
    std::uint64_t offset = 0;
    for (std::size_t piece = 0; piece < recipe_.pieces.size(); ++piece) {
      const Range range{offset, recipe_.pieces[piece].size_bytes};
      if (range_.intersect(range).size > 0) wants.push_back({piece, range});
      place(range.end(), recipe_.tag(piece));
      offset = range.end() + recipe_.tag(piece).size();
    }
    place(offset, recipe_.tail);
    return wants;
  }

  // Gives those that have moved meanwhile. It goes on after damage, so that all of it is noted and
  // one upload replaces it.
  std::vector<Want> fetch(std::vector<Want> wants) {
    std::vector<Want> moved;
    std::vector<Want> run;
    for (Want& want : wants) {
      const auto location = index_.locate(recipe_.pieces[want.piece].fingerprint);
      if (!location) {
        damage_ = "no container holds a piece of it";
        continue;
      }
      want.location = *location;
      if (!run.empty() && !follows(run.back(), want)) fetch_run(std::exchange(run, {}), moved);
      run.push_back(want);
    }
    if (!run.empty()) fetch_run(run, moved);
    return moved;
  }

  static bool follows(const Want& last, const Want& next) {
    return next.location ==
           Location{last.location.container, last.location.offset + last.range.size};
  }

  void fetch_run(const std::vector<Want>& run, std::vector<Want>& moved) {
    const Location& start = run.front().location;
    const std::uint64_t end = run.back().location.offset + run.back().range.size;
    std::string bytes;
    try {
      bytes = storage_.get(Kind::kContainer, start.container, {start.offset, end - start.offset});
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt && error.fault() != Fault::kNotFound) throw;
    }
    for (const Want& want : run) {
      const std::string_view piece =
          bytes.empty() ? std::string_view()
                        : std::string_view(bytes).substr(want.location.offset - start.offset,
                                                         want.range.size);
      if (is_piece_of(storage_, recipe_, want.piece, as_bytes(piece))) {
        place(want.range.offset, piece);
      } else if (index_.note_damage(recipe_.pieces[want.piece].fingerprint, want.location)) {
        damage_ = name_of(Kind::kContainer, start.container) + " is damaged or missing";
      } else {
        moved.push_back(want);
      }
    }
  }

  ContainerStorage& storage_;
  Index& index_;
  const Recipe& recipe_;
  const Range range_;
  std::string out_;
  std::string damage_;
};

}  // namespace

std::string assemble(ContainerStorage& storage, Index& index, const Recipe& recipe, Range range) {
  return Assembly(storage, index, recipe, range).run();
}

}  // namespace strewfs::serve

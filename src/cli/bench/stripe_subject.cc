#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "cli/bench/subject.h"
#include "coding/schemes/row_codec.h"

namespace strewfs::bench {
namespace {

class Stripe final : public StripeSubject {
 public:
  Stripe(const Coding& coding, EngineKind engine, std::size_t object_bytes, RandomSource source)
      : coding_(coding),
        engine_(engine),
        source_(source),
        capacity_(row_capacity(coding)),
        row_count_(divide_up(object_bytes, capacity_)),
        stride_(cell_size_for(coding, capacity_)),
        share_bytes_(row_count_ * stride_),
        first_lost_(coding.shares_to_read() - coding.data),
        object_(object_bytes),
        shares_(share_bytes_ * coding.share_count()),
        out_(std::max(object_bytes, share_bytes_)),
        key_cells_(coding.share_count(), Bytes(key_cell_size(coding))) {
    make_fresh_random()->fill(object_.view());
    for (int share = 0; share < coding.share_count(); ++share) all_shares_.push_back(share);
    encode();
    verify();
  }

  void encode() override {
    const std::unique_ptr<Random> stream = make_fresh_random();
    Random& random = source_ == RandomSource::kKernel ? kernel_random() : *stream;
    RowCodec codec(coding_, keys_, engine_);
    if (key_cell_size(coding_) > 0) {
      codec.encode_key(random, std::vector<MutableByteView>(key_cells_.begin(), key_cells_.end()));
    }
    for (std::size_t number = 0; number < row_count_; ++number) {
      codec.encode(number, part_of(object_, number), random,
                   cells_of<MutableByteView>(number, ShareSet().set()));
    }
  }

  void decode() override { decode_from(ShareSet().set()); }
  void decode_degraded() override { decode_from(survivors()); }

  void rebuild() override {
    RowCodec codec(coding_, keys_, engine_);
    for (std::size_t number = 0; number < row_count_; ++number) {
      codec.rebuild(cells_of<ByteView>(number, survivors()), first_lost_,
                    out_.view().subspan(number * stride_, cell(number, first_lost_).size()));
    }
  }

  void read_cells() override {
    for (std::size_t i = 0; i < kCellReads; ++i) {
      const Range range = scattered_cell(i);
      const Row row = row_at(range.offset / capacity_);
      const Range wanted{range.offset % capacity_, range.size};
      const ShareSet plan = plan_read(coding_, row.size_bytes, wanted, all_shares_).value();
      RowCodec codec(coding_, keys_, engine_);
      open_key(codec, ShareSet().set());
      codec.decode(row, wanted, cells_of<ByteView>(row.number, plan),
                   out_.view().subspan(range.offset, range.size));
    }
  }

 private:
  Row row_at(std::size_t number) const {
    return {number, std::min(capacity_, object_.size() - number * capacity_)};
  }

  MutableByteView part_of(const Buffer& whole, std::size_t number) const {
    return whole.view().subspan(number * capacity_, row_at(number).size_bytes);
  }

  MutableByteView cell(std::size_t number, int share) const {
    const std::size_t row_bytes = row_at(number).size_bytes;
    return shares_.view().subspan(
        share * share_bytes_ + number * stride_,
        row_bytes == capacity_ ? stride_ : cell_size_for(coding_, row_bytes));
  }

  template <typename View>
  std::vector<View> cells_of(std::size_t number, const ShareSet& shares) const {
    std::vector<View> cells(all_shares_.size());
    for (const int share : all_shares_) {
      if (shares[share]) cells[share] = cell(number, share);
    }
    return cells;
  }

  // As bytes of the object.
  Range scattered_cell(std::size_t i) const {
    const std::size_t number = i * 7 % std::max<std::size_t>(object_.size() / capacity_, 1);
    const Range cell_range{i * 3 % coding_.data * coding_.cell_size, coding_.cell_size};
    const Range wanted = cell_range.intersect({0, row_at(number).size_bytes});
    return {number * capacity_ + wanted.offset, wanted.size};
  }

  ShareSet survivors() const {
    ShareSet shares = ShareSet().set();
    for (int i = 0; i < coding_.parity; ++i) shares.reset(first_lost_ + i);
    return shares;
  }

  void open_key(RowCodec& codec, const ShareSet& shares) const {
    if (key_cells_.front().empty()) return;
    std::vector<ByteView> cells(all_shares_.size());
    for (const int share : all_shares_) {
      if (shares[share]) cells[share] = key_cells_[share];
    }
    codec.decode_key(cells);
  }

  void decode_from(const ShareSet& shares) {
    RowCodec codec(coding_, keys_, engine_);
    open_key(codec, shares);
    for (std::size_t number = 0; number < row_count_; ++number) {
      const Row row = row_at(number);
      codec.decode(row, {0, row.size_bytes}, cells_of<ByteView>(number, shares),
                   part_of(out_, number));
    }
  }

  void verify() {
    const auto expect = [&](void (Stripe::*operation)(), ByteView right, std::size_t offset) {
      std::ranges::fill(out_.view(), 0);
      (this->*operation)();
      if (as_text(out_.view().subspan(offset, right.size())) == as_text(right)) return;
      fail(Fault::kCorrupt, "scheme {} gives wrong bytes on this machine; store nothing with it",
           traits_of(coding_.scheme).name);
    };
    const Range one_cell = scattered_cell(1);
    expect(&Stripe::decode, object_.view(), 0);
    expect(&Stripe::decode_degraded, object_.view(), 0);
    expect(&Stripe::rebuild, cell(0, first_lost_), 0);
    expect(&Stripe::read_cells, object_.view().subspan(one_cell.offset, one_cell.size),
           one_cell.offset);
  }

  Coding coding_;
  EngineKind engine_;
  RandomSource source_;
  CodecKeys keys_{kernel_random().draw_key(), kernel_random().draw_key()};
  std::size_t capacity_;
  std::size_t row_count_;
  std::size_t stride_;
  std::size_t share_bytes_;
  int first_lost_;  // the first share that is not just random
  Buffer object_;
  Buffer shares_;
  Buffer out_;
  std::vector<Bytes> key_cells_;
  std::vector<int> all_shares_;
};

}  // namespace

std::unique_ptr<StripeSubject> make_stripe_subject(const Coding& coding, EngineKind engine,
                                                   std::size_t object_bytes, RandomSource source) {
  return std::make_unique<Stripe>(coding, engine, object_bytes, source);
}

}  // namespace strewfs::bench

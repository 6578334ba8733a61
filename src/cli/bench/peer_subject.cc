#include <erasurecode.h>

#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "cli/bench/subject.h"

namespace strewfs::bench {
namespace {

int checked(int result) {
  if (result < 0) fail(Fault::kFailed, "liberasurecode failed with error {}", -result);
  return result;
}

class Instance {
 public:
  // Words of 8 bits, as ours are; left alone, its Jerasure backend takes the slower 16.
  Instance(ec_backend_id_t backend, int data, int parity) {
    ec_args arguments{.k = data, .m = parity, .w = 8, .hd = parity, .ct = CHKSUM_NONE};
    descriptor_ = checked(liberasurecode_instance_create(backend, &arguments));
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() { liberasurecode_instance_destroy(descriptor_); }

  int get() const { return descriptor_; }

 private:
  int descriptor_ = 0;
};

class Fragments {
 public:
  Fragments(const Instance& instance, ByteView object) : instance_(instance) {
    const std::string_view text = as_text(object);
    checked(liberasurecode_encode(instance.get(), text.data(), text.size(), &data_, &parity_,
                                  &size_bytes_));
  }
  Fragments(const Fragments&) = delete;
  Fragments& operator=(const Fragments&) = delete;
  ~Fragments() { liberasurecode_encode_cleanup(instance_.get(), data_, parity_); }

  std::uint64_t size_bytes() const { return size_bytes_; }
  std::vector<char*> list(int data, int parity) const {
    std::vector<char*> all(data_, data_ + data);
    all.insert(all.end(), parity_, parity_ + parity);
    return all;
  }

 private:
  const Instance& instance_;
  char** data_ = nullptr;
  char** parity_ = nullptr;
  std::uint64_t size_bytes_ = 0;
};

Buffer random_object(std::size_t size_bytes) {
  Buffer object(size_bytes);
  make_fresh_random()->fill(object.view());
  return object;
}

class Peer final : public Subject {
 public:
  Peer(ec_backend_id_t backend, int data, int parity, std::size_t object_bytes)
      : parity_(parity),
        object_(random_object(object_bytes)),
        instance_(backend, data, parity),
        fragments_(instance_, object_.view()),
        all_(fragments_.list(data, parity)),
        rebuilt_(fragments_.size_bytes(), '\0') {
    rebuild();
    const bool right = decode_without(0, true) && decode_without(parity, true) &&
                       std::string_view(all_.front(), rebuilt_.size())
                           .ends_with(std::string_view(rebuilt_).substr(sizeof(fragment_header_t)));
    if (!right) fail(Fault::kCorrupt, "liberasurecode gives wrong bytes on this machine");
  }

  void encode() override { const Fragments fragments(instance_, object_.view()); }
  void decode() override { decode_without(0, false); }
  void decode_degraded() override { decode_without(parity_, false); }

  void rebuild() override {
    checked(liberasurecode_reconstruct_fragment(instance_.get(), &all_[parity_],
                                                static_cast<int>(all_.size()) - parity_,
                                                fragments_.size_bytes(), 0, rebuilt_.data()));
  }

 private:
  // False if asked to compare, and the bytes are wrong.
  bool decode_without(int lost_count, bool compare) {
    char* out = nullptr;
    std::uint64_t out_bytes = 0;
    checked(liberasurecode_decode(instance_.get(), &all_[lost_count],
                                  static_cast<int>(all_.size()) - lost_count,
                                  fragments_.size_bytes(), 0, &out, &out_bytes));
    const bool right = !compare || std::string_view(out, out_bytes) == as_text(object_.view());
    liberasurecode_decode_cleanup(instance_.get(), out);
    return right;
  }

  int parity_;
  Buffer object_;
  Instance instance_;
  Fragments fragments_;
  std::vector<char*> all_;
  std::string rebuilt_;
};

}  // namespace

std::unique_ptr<Subject> make_peer_subject(PeerBackend backend, int data, int parity,
                                           std::size_t object_bytes) {
  const ec_backend_id_t id =
      backend == PeerBackend::kJerasure ? EC_BACKEND_JERASURE_RS_VAND : EC_BACKEND_ISA_L_RS_CAUCHY;
  if (liberasurecode_backend_available(id) == 0) return nullptr;
  return std::make_unique<Peer>(id, data, parity, object_bytes);
}

}  // namespace strewfs::bench

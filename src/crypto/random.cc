#include "crypto/random.h"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

class KernelRandom final : public Random {
 public:
  void fill(MutableByteView out) override {
    while (!out.empty()) {
      const ssize_t drawn = getrandom(out.data(), out.size(), 0);
      if (drawn < 0 && errno != EINTR) fail_errno("cannot draw random bytes");
      if (drawn > 0) out = out.subspan(static_cast<std::size_t>(drawn));
    }
  }
};

class StreamRandom final : public Random {
 public:
  explicit StreamRandom(const Key& seed) {
    static const EVP_CIPHER* const cipher = fetch_cipher("AES-256-CTR");
    const std::array<std::uint8_t, 16> counter{};
    check_openssl(
        EVP_EncryptInit_ex2(context_.get(), cipher, seed.view().data(), counter.data(), nullptr));
  }

  void fill(MutableByteView out) override {
    static constexpr std::array<std::uint8_t, 16 * kKiB> kZeros{};
    while (!out.empty()) {
      const std::size_t size = std::min(out.size(), kZeros.size());
      int written = 0;
      check_openssl(EVP_EncryptUpdate(context_.get(), out.data(), &written, kZeros.data(),
                                      static_cast<int>(size)));
      out = out.subspan(size);
    }
  }

 private:
  CipherContext context_ = make_cipher_context();
};

}  // namespace

Key Random::draw_key() {
  Key key;
  fill(key.mutable_view());
  return key;
}

Random& kernel_random() {
  static KernelRandom random;
  return random;
}

std::unique_ptr<Random> make_stream_random(const Key& seed) {
  return std::make_unique<StreamRandom>(seed);
}

}  // namespace strewfs

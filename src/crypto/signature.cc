#include "crypto/signature.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>

#include "base/error.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

using KeyPointer = std::shared_ptr<EVP_PKEY>;
using DigestContext = Handle<EVP_MD_CTX, EVP_MD_CTX_free>;

constexpr int kLeastRsaBits = 3072;
constexpr std::string_view kMakeOne = "make one with `openssl genpkey -algorithm ed25519`";

struct Grade {
  std::string algorithm;
  HashKind hash;
};

bool is_a(const EVP_PKEY* key, const char* type) {
  return EVP_PKEY_is_a(key, type) == 1;
}

bool is_rsa(const EVP_PKEY* key) {
  return is_a(key, "RSA") || is_a(key, "RSA-PSS");
}

// Null if `pem` holds no such key. It never asks for a passphrase.
KeyPointer parse(std::string_view pem, decltype(PEM_read_bio_PUBKEY)* read) {
  const Handle<BIO, BIO_free> source(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  pem_password_cb* const decline = [](char*, int, int, void*) { return -1; };
  EVP_PKEY* key = source ? read(source.get(), nullptr, decline, nullptr) : nullptr;
  ERR_clear_error();
  return {key, EVP_PKEY_free};
}

// The strengths are those of NIST SP 800-57, part 1, table 2.
Grade grade_rsa(const EVP_PKEY* key) {
  const int bits = EVP_PKEY_get_bits(key);
  if (bits < kLeastRsaBits || bits > OPENSSL_RSA_MAX_MODULUS_BITS) {
    fail(Fault::kUsage, "is too {}: an RSA key needs {} to {} bits, and it has {}; {}",
         bits < kLeastRsaBits ? "weak" : "large", kLeastRsaBits, OPENSSL_RSA_MAX_MODULUS_BITS, bits,
         kMakeOne);
  }
  std::size_t exponent = 0;
  if (EVP_PKEY_get_size_t_param(key, OSSL_PKEY_PARAM_RSA_E, &exponent) != 1 || exponent < 65537 ||
      exponent % 2 == 0) {
    fail(Fault::kUsage, "is too weak: an RSA exponent must be odd, from 65537 to 2^64; {}",
         kMakeOne);
  }
  const HashKind hash = bits >= 15360  ? HashKind::kSha512
                        : bits >= 7680 ? HashKind::kSha384
                                       : HashKind::kSha256;
  return {fmt::format("RSA-PSS {}", bits), hash};
}

Grade grade_curve(const EVP_PKEY* key) {
  std::array<char, 64> name{};
  const bool is_named = EVP_PKEY_get_group_name(key, name.data(), name.size(), nullptr) == 1;
  const std::string_view curve = is_named ? name.data() : "a curve of its own";
  if (curve == "prime256v1") return {"ECDSA P-256", HashKind::kSha256};
  if (curve == "secp384r1") return {"ECDSA P-384", HashKind::kSha384};
  if (curve == "secp521r1") return {"ECDSA P-521", HashKind::kSha512};
  fail(Fault::kUsage, "is {}: it is on {}, and ECDSA needs P-256, P-384 or P-521; {}",
       EVP_PKEY_get_bits(key) < 256 ? "too weak" : "not supported", curve, kMakeOne);
}

Grade grade(const EVP_PKEY* key) {
  if (is_a(key, "ED25519")) return {"Ed25519", HashKind::kSha256};
  if (is_a(key, "EC")) return grade_curve(key);
  if (is_rsa(key)) return grade_rsa(key);
  const char* type = EVP_PKEY_get0_type_name(key);
  fail(Fault::kUsage, "is not supported: its type is {}, not Ed25519, ECDSA or RSA; {}",
       type != nullptr ? type : "unknown", kMakeOne);
}

// A file may compress a point or spell out a curve, and still hold the same key.
void normalise_curve(EVP_PKEY* key) {
  check_openssl(EVP_PKEY_set_utf8_string_param(key, OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                               OSSL_PKEY_EC_POINT_CONVERSION_FORMAT_UNCOMPRESSED));
  check_openssl(EVP_PKEY_set_utf8_string_param(key, OSSL_PKEY_PARAM_EC_ENCODING,
                                               OSSL_PKEY_EC_ENCODING_GROUP));
}

std::uint8_t* bytes_of(std::string& text) {
  return reinterpret_cast<std::uint8_t*>(text.data());
}

std::string to_der(const EVP_PKEY* key, decltype(i2d_PUBKEY)* encode) {
  const int size = encode(key, nullptr);
  check_openssl(size);
  std::string der(size, '\0');
  std::uint8_t* out = bytes_of(der);
  check_openssl(encode(key, &out));
  return der;
}

DigestContext begin(EVP_PKEY* key, HashKind hash, decltype(EVP_DigestSignInit_ex)* initialise) {
  DigestContext context(EVP_MD_CTX_new());
  check_openssl(context ? 1 : 0);
  EVP_PKEY_CTX* settings = nullptr;                                     // belongs to `context`
  const char* digest = is_a(key, "ED25519") ? nullptr : name_of(hash);  // which has its own
  check_openssl(initialise(context.get(), &settings, digest, nullptr, nullptr, key, nullptr));
  if (is_rsa(key)) {
    check_openssl(EVP_PKEY_CTX_set_rsa_padding(settings, RSA_PKCS1_PSS_PADDING));
    check_openssl(EVP_PKEY_CTX_set_rsa_mgf1_md_name(settings, digest, nullptr));
    check_openssl(EVP_PKEY_CTX_set_rsa_pss_saltlen(settings, RSA_PSS_SALTLEN_DIGEST));
  }
  return context;
}

}  // namespace

SignatureKey::SignatureKey(KeyPointer key, bool can_sign)
    : key_(std::move(key)), can_sign_(can_sign) {
  Grade graded = grade(key_.get());
  hash_ = graded.hash;
  algorithm_ = std::move(graded.algorithm);
  try {
    if (is_a(key_.get(), "EC")) normalise_curve(key_.get());
    public_key_ = to_der(key_.get(), i2d_PUBKEY);
    begin(key_.get(), hash_, EVP_DigestVerifyInit_ex);  // an RSA-PSS key may forbid the hash
  } catch (const Error& error) {
    fail(Fault::kUsage, "cannot be used with {}, which its strength calls for ({}); {}",
         name_of(hash_), error.what(), kMakeOne);
  }
}

SignatureKey SignatureKey::from_private_pem(std::string_view pem) {
  if (KeyPointer parsed = parse(pem, PEM_read_bio_PrivateKey)) {
    SignatureKey key(std::move(parsed), true);
    if (key.verify("a trial", key.sign("a trial"))) return key;
    fail(Fault::kUsage, "is damaged: its private and public halves do not match; restore it");
  }
  if (pem.find("ENCRYPTED") != std::string_view::npos) {
    fail(Fault::kUsage, "is encrypted; decrypt it with `openssl pkey`, and keep the result safe");
  }
  if (parse(pem, PEM_read_bio_PUBKEY)) {
    fail(Fault::kUsage, "is a public key, which cannot sign; name it by public_key_file");
  }
  fail(Fault::kUsage, "is malformed: it holds no whole private key in PEM; {}", kMakeOne);
}

SignatureKey SignatureKey::from_public_pem(std::string_view pem) {
  constexpr std::string_view kMend = "take the public key from the writer's `openssl pkey -pubout`";
  if (pem.find("PRIVATE KEY-----") != std::string_view::npos) {
    fail(Fault::kUsage, "is a private key, which a reader must not hold; {}", kMend);
  }
  if (KeyPointer parsed = parse(pem, PEM_read_bio_PUBKEY)) return {std::move(parsed), false};
  fail(Fault::kUsage, "is malformed: it holds no whole public key in PEM; {}", kMend);
}

std::string SignatureKey::sign(std::string_view message) const {
  require(can_sign_);
  const DigestContext context = begin(key_.get(), hash_, EVP_DigestSignInit_ex);
  std::string signature(EVP_PKEY_get_size(key_.get()), '\0');
  std::size_t size = signature.size();
  check_openssl(EVP_DigestSign(context.get(), bytes_of(signature), &size, as_bytes(message).data(),
                               message.size()));
  signature.resize(size);
  return signature;
}

bool SignatureKey::verify(std::string_view message, std::string_view signature) const {
  const DigestContext context = begin(key_.get(), hash_, EVP_DigestVerifyInit_ex);
  const int result = EVP_DigestVerify(context.get(), as_bytes(signature).data(), signature.size(),
                                      as_bytes(message).data(), message.size());
  ERR_clear_error();
  return result == 1;
}

Key SignatureKey::bind(const Key& key) const {
  require(can_sign_);
  const Secret private_key(to_der(key_.get(), i2d_PrivateKey));
  return key.derive("strewfs signer", as_bytes(private_key.reveal()));
}

std::string fingerprint_of(std::string_view public_key) {
  return to_hex(as_bytes(sha2(HashKind::kSha256, as_bytes(public_key))).first(8));
}

}  // namespace strewfs

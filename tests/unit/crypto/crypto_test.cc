#include <gtest/gtest.h>

#include "crypto/cbc.h"
#include "crypto/gcm.h"
#include "crypto/hash_stream.h"
#include "crypto/key.h"
#include "crypto/random.h"
#include "crypto/stream_cipher.h"

namespace strewfs {
namespace {

Bytes hex(std::string_view text) {
  return from_hex(text).value();
}

template <typename Array>
Array hex_array(std::string_view text) {
  Array array{};
  copy_bytes(hex(text), array);
  return array;
}

std::string key_stream(StreamCipher& cipher, std::size_t size) {
  Bytes bytes(size);
  cipher.apply(bytes, bytes);
  return to_hex(bytes);
}

// NIST SP 800-38A, F.5.1, F.5.3 and F.5.5: the first two blocks.
TEST(StreamCipher, AesCtrMatchesNist) {
  const std::vector<std::array<std::string_view, 2>> vectors = {
      {"2b7e151628aed2a6abf7158809cf4f3c",
       "874d6191b620e3261bef6864990db6ce9806f66b7970fdff8617187bb9fffdff"},
      {"8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b",
       "1abc932417521ca24f2b0459fe7e6e0b090339ec0aa6faefd5ccc2c6f4ce8e94"},
      {"603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4",
       "601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5"}};
  for (const auto& [key, encrypted] : vectors) {
    Bytes bytes = hex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51");
    StreamCipher cipher(StreamCipher::Algorithm::kAesCtr, hex(key));
    cipher.start_at(hex_array<StreamCipher::Start>("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff"));
    cipher.apply(bytes, bytes);
    EXPECT_EQ(to_hex(bytes), encrypted);
  }
}

// RFC 7539, A.2, vector 3: nonce 2, block 42.
TEST(StreamCipher, Chacha20MatchesTheRfc) {
  StreamCipher cipher(StreamCipher::Algorithm::kChacha20,
                      hex("1c9240a5eb55d38af333888604f6b5f0473917c1402b80099dca5cbc207075c0"));
  const ByteView plain =
      as_bytes("'Twas brillig, and the slithy toves\nDid gyre and gimble in the wabe:\nAll");
  Bytes out(plain.size());
  cipher.seek(2, 42 * 64);
  cipher.apply(plain, out);
  EXPECT_EQ(to_hex(out),
            "62e6347f95ed87a45ffae7426f27a1df5fb69110044c0d73118effa95b01e5cf166d3df2d721caf9"
            "b21e5fb14c616871fd84c54f9d65b283196c7fe4f60553ebf39c6402c42234e3");
}

TEST(StreamCipher, SeekingLandsWhereReadingOnWould) {
  using enum StreamCipher::Algorithm;
  for (const StreamCipher::Algorithm algorithm : {kAesCtr, kChacha20}) {
    StreamCipher cipher(algorithm, Bytes(32, 7));
    cipher.seek(5, 0);
    const std::string whole = key_stream(cipher, 300);
    for (std::size_t offset = 0; offset < 200; ++offset) {
      cipher.seek(5, offset);
      ASSERT_EQ(key_stream(cipher, 37), whole.substr(2 * offset, 2 * 37)) << offset;
    }
  }
}

// NIST CAVP, CBCMMT128, 192 and 256, count 2: the first two blocks.
TEST(Cbc, MatchesNist) {
  const std::vector<std::array<std::string_view, 4>> vectors = {
      {"3348aa51e9a45c2dbe33ccc47f96e8de", "19153c673160df2b1d38c28060e59b96",
       "9b7cee827a26575afdbb7c7a329f887238052e3601a7917456ba61251c214763",
       "d5aed6c9622ec451a15db12819952b6752501cf05cdbf8cda34a457726ded978"},
      {"16c93bb398f1fc0cf6d68fc7a5673cdf431fa147852b4a2d", "eaaeca2e07ddedf562f94df63f0a650f",
       "c5ce958613bf741718c17444484ebaf1050ddcacb59b9590178cbe69d7ad7919",
       "ed6a50e0c6921d52d6647f75d67b4fd56ace1fedb8b5a6a997b4d131640547d2"},
      {"fe8901fecd3ccd2ec5fdc7c7a0b50519c245b42d611a5ef9e90268d59f3edf33",
       "bd416cb3b9892228d8f1df575692e4d0",
       "8d3aa196ec3d7c9b5bb122e7fe77fb1295a6da75abe5d3a510194d3a8a4157d5",
       "608e82c7ab04007adb22e389a44797fed7de090c8c03ca8a2c5acd9e84df37fb"}};
  for (const auto& [key, iv, plain, encrypted] : vectors) {
    Bytes bytes = hex(plain);
    Cbc(Cbc::Direction::kEncrypt, hex(key)).run(hex_array<Cbc::Block>(iv), bytes, bytes);
    EXPECT_EQ(to_hex(bytes), encrypted);
    Cbc(Cbc::Direction::kDecrypt, hex(key)).run(hex_array<Cbc::Block>(iv), bytes, bytes);
    EXPECT_EQ(to_hex(bytes), plain);
  }
}

// NIST CAVP, gcmEncryptExtIV128, 192 and 256: 256 bits of text, 160 associated, count 0.
TEST(Gcm, MatchesNistAndRefusesAnyChange) {
  const std::vector<std::array<std::string_view, 6>> vectors = {
      {"fedc7155192d00b23cdd98750db9ebba", "a76b74f55c1a1756a08338b1",
       "2ad206c4176e7e552aa08836886816fafa77e759",
       "6831435b8857daf1c513b148820d13b5a72cc490bda79a98a6f520d8763c39d1",
       "15823805da89a1923bfc1d6f87784d56bad1128b4dffdbdeefbb2fa562c35e68",
       "d23dc455ced49887c717e8eabeec2984"},
      {"0f8877b56237ebca4685abddf394ce662a9c012d88eeeda1", "1817a5ca06e3432b2e015db6",
       "0bb495977ba3ea02e8020293817ce5c5eaba0c5d",
       "2fa4c38377f66842ad546c043c9ee81b33e6b4cd5a6647520fd5589cba20e366",
       "7c03dad4c8ac7fdf40453b1484a4db42839a0a06b69951a573123a0d8032d6b3",
       "3fc49f14bee122324aef236546b301d9"},
      {"5853c020946b35f2c58ec427152b840420c40029636adcbb027471378cfdde0f",
       "eec313dd07cc1b3e6b068a47", "1389b522c24a774181700553f0246bbabdd38d6f",
       "ce7458e56aef9061cb0c42ec2315565e6168f5a6249ffd31610b6d17ab64935e",
       "eadc3b8766a77ded1a58cb727eca2a9790496c298654cda78febf0da16b6903b",
       "3d49a5b32fde7eafcce90079217ffb57"}};
  for (const auto& [key, nonce_text, associated, plain, encrypted, tag] : vectors) {
    Gcm gcm(hex(key));
    const auto nonce = hex_array<Nonce>(nonce_text);
    Bytes out(32);
    EXPECT_EQ(to_hex(gcm.encrypt(nonce, hex(associated), hex(plain), out)), tag);
    EXPECT_EQ(to_hex(out), encrypted);
    EXPECT_FALSE(gcm.decrypt({}, hex(associated), hex(encrypted), hex(tag), out));
    EXPECT_FALSE(gcm.decrypt(nonce, {}, hex(encrypted), hex(tag), out));
    EXPECT_FALSE(gcm.decrypt(nonce, hex(associated), hex(plain), hex(tag), out));
    EXPECT_TRUE(gcm.decrypt(nonce, hex(associated), hex(encrypted), hex(tag), out));
    EXPECT_EQ(to_hex(out), plain);
  }
}

// NIST CAVP, gcmEncryptExtIV256: no text, 160 bits associated, count 0.
TEST(Gcm, GmacMatchesNist) {
  Gcm gcm(hex("886cff5f3e6b8d0e1ad0a38fcdb26de97e8acbe79f6bed66959a598fa5047d65"));
  EXPECT_EQ(to_hex(gcm.authenticate(make_nonce(0x3a8efa1c, 0xd74bbab5448f9945),
                                    hex("519fee519d25c7a304d6c6aa1897ee1eb8c59655"))),
            "f6d47505ec96c98a42dc3ae719877b87");
}

TEST(Envelope, OpensOnlyWholeAndUnderItsOwnKeyAndLabel) {
  const Key key = kernel_random().draw_key();
  const std::string envelope = seal_envelope(key, "label", "text", kernel_random());
  EXPECT_EQ(open_envelope(key, "label", envelope), "text");
  EXPECT_EQ(open_envelope(key, "", seal_envelope(key, "", "", kernel_random())), "");
  EXPECT_NE(seal_envelope(key, "label", "text", kernel_random()), envelope);
  EXPECT_EQ(open_envelope(key, "other", envelope), std::nullopt);
  EXPECT_EQ(open_envelope(Key(), "label", envelope), std::nullopt);
  for (std::size_t i = 0; i < envelope.size(); ++i) {
    std::string changed = envelope;
    changed[i] ^= 1;
    EXPECT_EQ(open_envelope(key, "label", changed), std::nullopt) << i;
    EXPECT_EQ(open_envelope(key, "label", envelope.substr(0, i)), std::nullopt) << i;
  }
}

// NIST CAVP, SHA256ShortMsg.
TEST(Hash, Sha256MatchesNistWholeOrInParts) {
  EXPECT_EQ(to_hex(sha256({})), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  Sha256Stream stream;
  for (const std::string_view part : {"b4", "", "190e"}) stream.add(hex(part));
  const Digest digest = std::move(stream).finish();
  EXPECT_EQ(to_hex(digest), "dff2e73091f6c05e528896c4c831b9448653dc2ff043528f6769437bc7b975c2");
  EXPECT_EQ(digest, sha256(hex("b4190e")));
}

// RFC 4231, case 2.
TEST(Hash, HmacMatchesTheRfc) {
  EXPECT_EQ(to_hex(hmac_sha256(as_bytes("Jefe"), as_bytes("what do ya want for nothing?"))),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

// RFC 8448, section 3: two steps of the TLS 1.3 key schedule. RFC 5869 has no 32-byte input.
TEST(Key, DeriveMatchesTheRfcWithAndWithoutSalt) {
  const auto info = [](std::string_view label, ByteView context) {
    return std::string{0, 32, static_cast<char>(label.size())} + std::string(label) + '\x20' +
           std::string(as_text(context));
  };
  const Key derived = Key().derive(info("tls13 derived", sha256({})));
  EXPECT_EQ(to_hex(derived.view()),
            "6f2615a108c702c5678f54fc9dbab69716c076189c48250cebeac3576c3611ba");

  const Key shared(hex("8bd4054fb55b9d63fdfbacf9f04b9f0d35e6d63f537563efd46272900f89492d"));
  const Bytes transcript = hex("860c06edc07858ee8e78f0e7428c58edd6b43f2ca3e6e95f02ed063cf0e1cad8");
  EXPECT_EQ(to_hex(shared.derive(info("tls13 c hs traffic", transcript), derived.view()).view()),
            "b3eddb126e067f35a780b3abf45e2d8f3b1a950738f52e9600746a0e27a55a21");
}

// From the tests of Argon2's reference implementation.
TEST(Key, StretchingMatchesTheArgon2idReference) {
  const Key key = stretch_passphrase(Secret("password"), as_bytes("somesalt"),
                                     {.memory_kib = 256, .passes = 2, .lanes = 2});
  EXPECT_EQ(to_hex(key.view()), "6d093c501fd5999645e0ea3bf620d7b8be7fd2db59c20d9fff9539da2bf57037");
}

TEST(Key, ComparisonMindsLengthAndWipingZeroes) {
  Bytes bytes = hex("0102");
  EXPECT_TRUE(equal_in_constant_time(bytes, hex("0102")));
  EXPECT_FALSE(equal_in_constant_time(bytes, hex("0103")));
  EXPECT_FALSE(equal_in_constant_time(bytes, hex("010200")));
  wipe(bytes);
  EXPECT_EQ(bytes, Bytes(2));
}

TEST(Random, TheStreamIsTheKeyStreamOfItsSeedHoweverItIsDrawn) {
  const Key seed = kernel_random().draw_key();
  const auto random = make_stream_random(seed);
  Bytes drawn(40000, 0xff);
  random->fill(MutableByteView(drawn).first(5));
  random->fill(MutableByteView(drawn).subspan(5));
  StreamCipher cipher(StreamCipher::Algorithm::kAesCtr, seed.view());
  EXPECT_EQ(to_hex(drawn), key_stream(cipher, drawn.size()));
  EXPECT_NE(to_hex(seed.view()), to_hex(kernel_random().draw_key().view()));
}

}  // namespace
}  // namespace strewfs

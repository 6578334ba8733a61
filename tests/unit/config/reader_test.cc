// What the text of a config means.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "base/text.h"
#include "cases.h"
#include "config/config.h"
#include "config/units.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

template <typename Options>
Options third_backend(const std::string& text) {
  return std::get<Options>(parse(kTwoAnd + text).backends.at(2).options.place);
}

std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"256M", "256 MiB", "0.25GiB", "256mib", " 262144k ", "268435456"}) {
    EXPECT_EQ(parse_size(text), 256 * kMiB) << text;
  }
  EXPECT_EQ(parse_size("20MB"), 20'000'000);
  for (const char* text : {"", "M", "-1M", "1.5", "1,5G", "1e3", "1.2.3M", "9999999999T", "nan"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Units, ATimeNeedsItsUnitUnlessItIsZero) {
  EXPECT_EQ(parse_duration("0"), 0s);
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1.5 Min"), 90s);
  EXPECT_EQ(parse_duration("7d"), 168h);
  for (const char* text : {"", "30", "-1s", "1h30m", "999999999d", "soon"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(ConfigReader, FillsInEveryDefault) {
  const Config config = parse(kThree);
  EXPECT_EQ(config.policies.policy_for("/any/path").coding, (Coding{.data = 2, .parity = 1}));
  EXPECT_FALSE(config.policies_given);
  EXPECT_EQ(config.key.secrecy, 1);
  EXPECT_FALSE(config.key.secrecy_given);
  EXPECT_FALSE(config.volume);
  EXPECT_FALSE(config.disk_cache);
  EXPECT_FALSE(parse(kThree + "policies:\ndirectories:\nkey:\n").policies_given);
}

TEST(ConfigReader, ReadsEveryTopLevelSetting) {
  const Config config = parse(kFive + R"(
volume: 9F2C41D07BE35A68C1D4E07A5B3F8E21
key: {secrecy: 2, passphrase_file: ../pass.txt}
state_dir: ./state/
memory: 1G
timeout: 2 min
commit_interval: 1s
gc_grace: 0
engine: Jerasure
random: kernel
read: greedy
disk_cache: 2GiB
)");
  EXPECT_EQ(to_hex(config.volume.value()), "9f2c41d07be35a68c1d4e07a5b3f8e21");
  EXPECT_EQ(config.key.secrecy, 2);
  EXPECT_TRUE(config.key.secrecy_given);
  EXPECT_EQ(config.key.passphrase.argument, "/pass.txt");
  EXPECT_EQ(config.state_dir, "/nowhere/state");
  EXPECT_EQ(config.memory_bytes, kGiB);
  EXPECT_EQ(config.timeout, 2min);
  EXPECT_EQ(config.commit_interval, 1s);
  EXPECT_EQ(config.gc_grace, 0s);
  EXPECT_EQ(config.engine, EngineKind::kJerasure);
  EXPECT_TRUE(config.kernel_random);
  EXPECT_EQ(config.read_mode, ReadMode::kGreedy);
  EXPECT_EQ(config.disk_cache->size_bytes, 2 * kGiB);
  EXPECT_EQ(config.disk_cache->directory, "/nowhere/state/cache");
  EXPECT_EQ(parse(kThree + "disk_cache: {size: 1G, directory: /d}").disk_cache->directory, "/d");
}

TEST(ConfigReader, AFileAsPeopleSaveItReadsLikeACleanOne) {
  const std::string clean =
      kThree + "policies:\n  P: {scheme: secure-raid}\ndirectories:\n  /Docs: P\n";
  const auto each_letter = [&](const auto& convert) {
    std::string text;
    for (const char letter : clean) text += convert(std::string(1, letter));
    return text;
  };
  const auto with_line_end = [&](const std::string& end) {
    return each_letter([&](const std::string& letter) { return letter == "\n" ? end : letter; });
  };
  const std::vector<std::string> forms = {
      "\xef\xbb\xbf" + clean,
      "\xff\xfe" + each_letter([](const std::string& letter) { return letter + '\0'; }),
      "\xfe\xff" + each_letter([](const std::string& letter) { return '\0' + letter; }),
      each_letter([](const std::string& letter) { return letter + '\0'; }),
      with_line_end("\r\n"),
      with_line_end("\r"),
      with_line_end(" \t\n\t\n\t# caf\xe9\n"),
      "---\n" + clean + "...\n",
      "%YAML 1.2\n---\n" + clean + "---\n",
      "BACKENDS: {a: a/, b: ./b, c: c//}\nPolicies: {P: {Scheme: Secure_RAID}}\n"
      "Directories: {/Docs/: P}"s,
  };
  for (const std::string& form : forms) {
    const Config config = parse(form);
    EXPECT_EQ(config.policies, parse(clean).policies) << printable(form);
    EXPECT_EQ(std::get<DirectoryOptions>(config.backends.at(2).options.place).path, "/nowhere/c");
  }
  EXPECT_EQ(parse(clean).policies.policy_for("/Docs").name, "P");
  EXPECT_EQ(parse(clean).policies.policy_for("/docs").name, "default");
}

TEST(ConfigReader, NothingIsTakenForOctalOrABoolean) {
  const Config config = parse("backends: {n: no, y: 010, off: 1e3}\nmemory: 020M");
  EXPECT_EQ(config.backends.at(0).name, "n");
  EXPECT_EQ(std::get<DirectoryOptions>(config.backends.at(1).options.place).path, "/nowhere/010");
  EXPECT_EQ(config.memory_bytes, 20 * kMiB);
}

TEST(ConfigReader, ExpandsAVariableOnceAndOnlyAsText) {
  setenv("STREWFS_TEST_VALUE", "x: ${HOME} #}", 1);
  const auto dav = third_backend<WebDavOptions>(
      "\n    url: https://h/\n    user: me\n    password: $1${STREWFS_TEST_VALUE}$${A}");
  EXPECT_EQ(dav.password.reveal(), "$1x: ${HOME} #}${A}");
}

TEST(ConfigReader, RefusesDoubtfulText) {
  setenv("STREWFS_TEST_EMPTY", "", 1);
  expect_refused({
      {"", 1, "has no backends"},
      {"```yaml\n" + kThree + "```", 1, "Markdown fence"},
      {"just text", 1, "must hold `name: value`"},
      {"backends: [a, b, c]", 1, "must hold `name: value`"},
      {kThree + "memroy: 1G", 2, "\"memroy\"; did you mean \"memory\""},
      {kThree + "colour: red", 2, "unknown key \"colour\"; its keys are volume"},
      {kThree + "memory: 1G\nMemory: 2G", 3, "repeated from line 2"},
      {"backends:\n  a: a\n  A: b\n", 3, "repeated from line 2"},
      {"backends:\n  a: a\n\tb: b\n", 3, "tab"},
      {"backends:\n\u00a0 a: a\n", 2, "no-break space"},
      {kTwoAnd + "\"c\n  d: d\n", 4, "close the quote"},
      {kTwoAnd + "\u201cc\u201d", 4, "curly quotes"},
      {kTwoAnd + "caf\xe9", 4, "not UTF-8"},
      {kTwoAnd + "c\n\x04memory: 1G", 5, "control character"},
      {kTwoAnd + "\n", 4, "has no value"},
      {kTwoAnd + "${STREWFS_TEST_UNSET}/c", 4, "STREWFS_TEST_UNSET, which is not set"},
      {kTwoAnd + "${STREWFS_TEST_EMPTY}/c", 4, "which is empty"},
      {kTwoAnd + "$HOME/c", 4, "${NAME}"},
      {kTwoAnd + "{url: ${HOME}/c}", 4, "put ${VAR} in quotes"},
      {kTwoAnd + "{<<: {url: c}}", 4, "merge key"},
      {kThree + "---\nmemory: 1G", 3, "second document"},
      {kThree + "memory: 256", 2, "with its unit"},
      {kThree + "timeout: 30", 2, "with its unit"},
      {kThree + "read: fast", 2, "choose from hedged, greedy, minimal"},
      {kThree + "volume: 9f2c", 2, "32 hex digits"},
      {kThree + "disk_cache: {directory: d}", 2, "has no limit"},
  });
}

TEST(ConfigReader, RefusesRunawayInput) {
  std::string laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    laughs += fmt::format("a{0}: &a{0} [{1}x]\n", i, repeated(fmt::format("*a{}, ", i - 1), 9));
  }
  std::string many = "backends:\n";
  for (int i = 0; i < 65; ++i) many += fmt::format("  b{0}: b{0}\n", i);
  expect_refused({
      {",", 1, "out of place"},
      {"backends: &a {a: *a}", 1, "its own anchor"},
      {laughs, 5, "too many values"},
      {"a: &a " + repeated("x", 500'000) + "\nb: [" + repeated("*a,", 999) + "]", 2, "too many"},
      {repeated("[", 1000) + repeated("]", 1000), 1, "nesting"},
      {repeated("[", 1'000'000), 1, "nesting"},
      {repeated("- ", 100'000), 1, "nesting"},
      {many, 1, "the limit is 64"},
  });
  EXPECT_TRUE(mentions(refusal(kThree + repeated("#", kMiB)), "larger than 1 MiB"));
  EXPECT_EQ(parse(many.substr(0, many.find("  b64"))).backends.size(), 64);
}

TEST(ConfigReader, RefusesAMissingKeyFileAndAPriceThatIsNoNumber) {
  std::vector<Refused> cases = {
      {kThree + "signature: {key_file: k.pem}", 2, "cannot be read"},
      {kTwoAnd + "{url: c, prices: {storage: $6}}", 4, "write a bare number"},
  };
  expect_refused(cases);
}

TEST(ConfigReader, ReadsDedupAndCompression) {
  const auto policy = [](const std::string& settings) {
    return parse(kThree + "policies: {default: {" + settings + "}}").policies.policy_for("/");
  };
  EXPECT_FALSE(policy("compression: none").dedup());
  EXPECT_TRUE(policy("compression: ZSTD").compression);
  EXPECT_EQ(policy("dedup: true").chunk_size, 256 * kKiB);
  EXPECT_EQ(policy("scheme: caont_rs, chunk_size: 8K").chunk_size, 8 * kKiB);
  EXPECT_EQ(policy("dedup: true, dedup_secret: hunter2").group.bytes.size(), Key::kSize);
  expect_refused({
      {kThree + "policies:\n  p:\n    chunk_size: 8K", 4, "needs dedup"},
      {kThree + "policies:\n  p:\n    dedup_secret: hunter2", 4, "needs dedup"},
      {kThree + "policies:\n  p: {scheme: caont-rs, dedup: false}", 3, "cannot be off"},
  });
}

TEST(ConfigReader, DamagedTextIsReadOrRefusedAsUsage) {
  const std::string whole = kTwoAnd + "&x {url: 'https://h:1/p', user: \"u\"}\n" +
                            "policies: {p: {scheme: ssms, backends: [a, b, c]}}\n" +
                            "directories:\n  /d: p\nkey: {secrecy: 1}\n";
  const std::string damage = "{}[],:&*!|>'\"%@#-?$~\\\n\t 09\xff\0"s;
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = whole;
    for (int i = 0; i <= round % 3; ++i) {
      text[random() % text.size()] = damage[random() % damage.size()];
    }
    refused += refusal(text) == "(accepted)" ? 0 : 1;
  }
  EXPECT_GT(refused, 2000);
  EXPECT_EQ(refusal(whole), "(accepted)");
}

TEST(BackendReader, ReadsEachKindOfPlace) {
  const auto s3 = third_backend<S3Options>(
      "{url: 'S3://bucket/a b/c/', endpoint: 'https://[::1]:9000/', region: eu-1, addressing: "
      "virtual_host, access_key: A, secret_key: S, session_token: T}");
  EXPECT_EQ(join({s3.bucket, s3.prefix, s3.endpoint, s3.region}, "|"),
            "bucket|a b/c|https://[::1]:9000|eu-1");
  EXPECT_EQ(s3.addressing, S3Addressing::kVirtualHost);
  EXPECT_EQ(s3.access_key.reveal(), "A");
  EXPECT_EQ(s3.secret_key.reveal(), "S");
  EXPECT_EQ(s3.session_token.reveal(), "T");
  EXPECT_EQ(third_backend<S3Options>("{url: 's3://b', profile: work}").profile, "work");

  const auto dav = third_backend<WebDavOptions>("{url: 'https://h/me@x/V/', bearer_token: B}");
  EXPECT_EQ(dav.url, "https://h/me@x/V");
  EXPECT_EQ(dav.bearer_token.reveal(), "B");

  const auto azure = third_backend<AzureOptions>(
      "{url: 'azure://acc/box/p/q', endpoint: 'http://h:1/acc', allow_http: yes, "
      "sas: '?sv=1&sig=a%3D'}");
  EXPECT_EQ(join({azure.account, azure.container, azure.prefix, azure.endpoint}, "|"),
            "acc|box|p/q|http://h:1/acc");
  EXPECT_EQ(azure.sas.reveal(), "sv=1&sig=a%3D");

  const Config limited = parse(kTwoAnd + "{url: c, upload_limit: 2 MiB/s}");
  EXPECT_EQ(limited.backends.at(2).options.upload_bytes_per_second, 2 * kMiB);
}

TEST(BackendReader, RefusesDoubtfulBackendsAndEchoesNoSecret) {
  const std::vector<std::pair<std::string, std::string>> backends = {
      {"https://me:hunter2@h/dav", "credentials in its URL"},
      {"https://me:hunter2/x@h/dav", "malformed host"},
      {"s3://id:hunter2/x@bucket", "bucket name"},
      {"azure://acc/box?sig=hunter2", "? or #"},
      {"ftp://me:hunter2@h/", "no kind of place"},
      {"gdrive:vault", "no kind of place"},
      {"https://h:99999/", "malformed host or port"},
      {"https://h/a/../b", ". or .."},
      {"{user: me}", "add `url"},
      {"{url: c, password: hunter2}", "unknown key \"password\""},
      {"{url: c, upload_limit: 10Mb/s}", "bytes a second"},
      {"{url: 'https://h', password: hunter2}", "add its \"user\""},
      {"{url: 'https://h', user: 'me:hunter2'}", "colon"},
      {"{url: 'https://h', user: me, password: a,hunter2}", "unknown key"},
      {"{url: 'https://h', user: me, password:hunter2}", "space after the colon"},
      {"{url: 'https://h', user: me, password: !hunter2 }", "quotes"},
      {"{url: 'https://h', user: me, password: *hunter2 }", "quotes"},
      {"{url: 'https://h', user: me, password: 'a${hunter2'}", "malformed variable"},
      {"{url: 'https://h', user: me, bearer_token: hunter2}", "remove one"},
      {R"({url: 'https://h', bearer_token: "hunter2\r\nX: y"})", "control character"},
      {"{url: 'https://h', bearer_token: hunter2, bearer_token_file: f}", "remove one"},
      {"{url: 'https://h', ca_file: none.pem}", "/nowhere/none.pem"},
      {"{url: 's3://b', secret_key: hunter2}", "add \"access_key\""},
      {"{url: 's3://b', profile: p, access_key: a, secret_key: hunter2}", "profile and keys"},
      {"{url: 's3://b', endpoint: s3.example.com}", "https://"},
      {"{url: 's3://b', endpoint: 'https://h/bucket'}", "has a path"},
      {"{url: 's3://b', region: 'eu/1'}", "region name"},
      {"{url: 'azure://acc', sas: hunter2}", "container name"},
      {"azure://acc/box", "either a \"key\" or a \"sas\""},
      {"{url: 'azure://acc/box', key: hunter2!}", "not base64"},
      {"{url: 'azure://acc/box', sas: 'https://h/?sig=hunter2'}", "not a query string"},
  };
  for (const auto& [backend, cause] : backends) expect_refused({{kTwoAnd + backend, 4, cause}});
  expect_refused({{kThree + "key: {passphrase: hunter2}", 2, "passphrase_file"},
                  {kThree + "key: hunter2", 2, "must hold"}});
}

TEST(BackendReader, RefusesTwoBackendsThatAreOnePlace) {
  expect_refused({
      {kTwoAnd + "./b/", 4, "same place as backend \"b\""},
      {kTwoAnd + "x/../b", 4, "same place as backend \"b\""},
      {kTwoAnd + "a/inner", 4, "lies inside backend \"a\""},
      {kTwoAnd + ".", 4, "contains backend \"a\""},
      {kTwoAnd + "s3://b\n  d: s3://b/p", 5, "lies inside backend \"c\""},
      {kTwoAnd + "https://H:443/a b\n  d: http://h/a%20b/", 5, "same place as backend \"c\""},
      {kThree + "state_dir: a/state", 2, "state directory lies inside backend \"a\""},
      {kThree + "key: {passphrase_file: b/pass}", 2, "passphrase file lies inside backend \"b\""},
  });
  EXPECT_EQ(refusal(kTwoAnd + "ab\n  d: s3://b/p\n  e: s3://b/pq\n" +
                    "  f: {url: 's3://b/p', endpoint: 'https://other'}"),
            "(accepted)");
}

}  // namespace
}  // namespace strewfs

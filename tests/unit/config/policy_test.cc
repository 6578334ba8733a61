// What a config's policies and key protect.
#include <gtest/gtest.h>

#include "base/text.h"
#include "cases.h"
#include "config/describe.h"

namespace strewfs {
namespace {

Coding coding_of(const std::string& policy) {
  return parse(kFive + "policies: {default: " + policy + "}").policies.policy_for("/").coding;
}

TEST(PolicyReader, DataIsAsLargeAsTheBackendsAllow) {
  using enum SchemeKind;
  using enum CipherKind;
  EXPECT_EQ(coding_of("{}"), (Coding{kAes, kAes256Ctr, 4, 1, 0}));
  EXPECT_EQ(coding_of("{scheme: rs, parity: 2}"), (Coding{kRs, kNone, 3, 2, 0}));
  EXPECT_EQ(coding_of("{scheme: chacha, data: 2}"), (Coding{kChacha, kChacha20, 2, 1, 0}));
  EXPECT_EQ(coding_of("{scheme: ssms}"), (Coding{kSsms, kAes256Ctr, 4, 1, 3}));
  EXPECT_EQ(coding_of("{scheme: aont_rs}"), (Coding{kAontRs, kAes256Ctr, 4, 1, 3}));
  EXPECT_EQ(coding_of("{scheme: shamir, cipher: none}"), (Coding{kShamir, kNone, 3, 1, 1}));
  EXPECT_EQ(coding_of("{scheme: secure-raid, secrecy: 2, cell_size: 4K}"),
            (Coding{kSecureRaid, kAes256Ctr, 2, 1, 2, 4096}));
  EXPECT_EQ(coding_of("{backends: [e, a, c]}").data, 2);
}

TEST(PolicyReader, TheLongestRuleOfWholeComponentsWins) {
  const Config config = parse(kFive + R"(
policies:
  outer: &wide {parity: 2, backends: [e, A, c, b], stripe_size: 1M}
  inner: *wide
directories: {/a: outer, /a/b: inner, /a/b/c: Default}
)");
  EXPECT_TRUE(config.policies_given);
  EXPECT_EQ(config.policies.policy_for("/ab").name, "default");
  EXPECT_EQ(config.policies.policy_for("/a").name, "outer");
  EXPECT_EQ(config.policies.policy_for("/a/bc").name, "outer");
  EXPECT_EQ(config.policies.policy_for("/a/b/x").name, "inner");
  EXPECT_EQ(config.policies.policy_for("/a/b/c/x").name, "default");
  EXPECT_EQ(join(config.policies.policy_for("/a/b").backends, ""), "abce");
  EXPECT_EQ(config.policies.policy_for("/a/b").stripe_size, kMiB);
  EXPECT_EQ(config.policies.largest_parity(), 2);
  EXPECT_EQ(config.key.secrecy, 2);
  EXPECT_EQ(parse(kFive + "policies: {DEFAULT: {parity: 3}}").policies.largest_parity(), 3);
}

TEST(PolicyReader, RefusesWhatCannotProtect) {
  const std::string policy = kThree + "policies:\n  p: ";
  expect_refused({
      {policy + "{scheme: secure-raid, data: 2, secrecy: 2}", 3,
       "policy \"p\" needs 5 backends (data 2 + secrecy 2 + parity 1), but 3 are listed"},
      {policy + "{parity: 3}", 3, "add one or lower parity"},
      {policy + "{scheme: ssms, backends: [a, b]}", 3, "needs 3 backends"},
      {policy + "{secrecy: 1}", 3, "cannot give secrecy 1"},
      {policy + "{scheme: ssms, secrecy: 2}", 3, "cannot give secrecy 2"},
      {policy + "{scheme: shamir, secrecy: 0}", 3, "secrecy 0"},
      {policy + "{cipher: none}", 3, "cipher"},
      {policy + "{parity: -1}", 3, "whole number"},
      {policy + "{data: 1.5}", 3, "whole number"},
      {policy + "{cell_size: 1000}", 3, "multiple of 64"},
      {policy + "{scheme: raid5}", 3, "choose from rs"},
      {policy + "{backends: [a, x]}", 3, "unknown backend \"x\""},
      {policy + "{backends: [a, a]}", 3, "twice"},
      {policy + "\n  parity: 2", 3, "is empty"},
      {kThree + "directories:\n  /a: nope", 3, "unknown policy \"nope\""},
      {kThree + "directories:\n  a: default", 3, "must start with /"},
      {kThree + "directories:\n  /a/*: default", 3, "plain path"},
      {kThree + "directories:\n  /a: default\n  /a/: default", 4, "repeated from line 3"},
  });
}

TEST(KeyReader, TheKeyOutlastsEveryPolicyAndNoSingleBackendReadsIt) {
  const std::string alone = "backends: {a: a}\npolicies: {default: {parity: 0}}\n";
  expect_refused({
      {"backends: {a: a}", 1, "parity: 0"},
      {alone, 1, "set a passphrase"},
      {"backends: {a: a, b: b}", 1, "add a backend, or set a passphrase"},
      {kThree + "policies: {default: {parity: 2}}", 1, "set a passphrase"},
      {kThree + "key:\n  secrecy: 0", 3, "one backend could read the key"},
      {kThree + "key:\n  secrecy: 2", 3, "lower secrecy to 1"},
      {kThree + "key: {passphrase: ask, passphrase_file: f}", 2, "only one of"},
  });
  EXPECT_EQ(parse(alone + "key: {passphrase: ask}").key.secrecy, 0);
  EXPECT_EQ(parse("backends: {a: a, b: b}\nkey: {passphrase: ask}").key.secrecy, 0);
}

TEST(Weakening, IsLessParityLessSecrecyOrNoCipher) {
  const Coding before = coding_of("{scheme: shamir, parity: 1, secrecy: 2}");
  const auto change_to = [&](const std::string& policy) {
    return find_weakening(before, coding_of(policy)).value_or("none");
  };
  EXPECT_EQ(change_to("{scheme: ssms, parity: 0}"), "parity would fall from 1 to 0");
  EXPECT_EQ(change_to("{scheme: aes, parity: 2}"), "secrecy would fall from 2 to 0");
  EXPECT_TRUE(mentions(change_to("{scheme: shamir, secrecy: 3, cipher: none}"), "cipher"));
  EXPECT_EQ(change_to("{scheme: secure-raid, secrecy: 2, cipher: chacha20}"), "none");
}

TEST(Weakening, IsTurningOnDedupUnderSecrecy) {
  const auto change = [](const std::string& before, const std::string& after) {
    const auto with = [](const std::string& policy) {
      return parse(kFive + "policies: {default: {" + policy + "}}").policies;
    };
    return find_weakening(with(before), with(after)).value_or("none");
  };
  EXPECT_TRUE(mentions(change("scheme: shamir", "scheme: shamir, dedup: true"), "dedup"));
  EXPECT_EQ(change("scheme: shamir, dedup: true", "scheme: shamir"), "none");
  EXPECT_EQ(change("scheme: aes", "scheme: aes, dedup: true"), "none");
}

TEST(Weakening, IsFoundAtTheRulesOfEitherSet) {
  const auto with = [](const std::string& rules) {
    return parse(kFive +
                 "policies: {strong: {parity: 2}, open: {scheme: rs}}\ndirectories: " + rules)
        .policies;
  };
  EXPECT_TRUE(mentions(find_weakening(with("{/a: strong}"), with("{}")).value(), "/a, parity"));
  EXPECT_TRUE(
      mentions(find_weakening(with("{}"), with("{/b/c: open}")).value(), "/b/c, the cipher"));
  EXPECT_EQ(find_weakening(with("{/a/b: strong}"), with("{/a: strong}")), std::nullopt);
}

TEST(Weakening, NamesEveryReasonInEveryDirectory) {
  const auto with = [](const std::string& policies) {
    return parse(kFive + "policies: " + policies + "\ndirectories: {/a: other}").policies;
  };
  EXPECT_EQ(find_weakening(with("{default: {scheme: shamir, parity: 2}, other: {}}"),
                           with("{default: {}, other: {scheme: rs}}")),
            "for directory /, parity would fall from 2 to 1 and secrecy would fall from 1 to 0; "
            "for directory /a, the cipher aes-256-ctr would be dropped");
}

TEST(Weakening, IsAnotherDataForAnUnkeyedConvergentPackage) {
  const auto widen = [](const std::string& cipher) {
    const std::string policy = "{scheme: caont-rs, cipher: " + cipher;
    return find_weakening(coding_of(policy + ", data: 3}"), coding_of(policy + ", data: 4}"));
  };
  EXPECT_EQ(widen("none"), "without a cipher, a backend's shares under data 3 and 4 would add up");
  EXPECT_EQ(widen("aes-256-ctr"), std::nullopt);
}

TEST(Slots, GoToTheFirstHolderThatThePolicyMayUse) {
  using Ids = std::vector<MemberId>;
  const auto ids = [](auto... numbers) { return Ids{static_cast<MemberId>(numbers)...}; };
  const PolicySet set{
      .slot_histories = {{.data = 2, .holders = {ids(1, 4), ids(2, 5), ids(3, 6)}}}};
  Policy policy{.coding = coding_of("{scheme: caont-rs, data: 2}")};
  EXPECT_EQ(set.slots_for(policy), ids(1, 2, 3));
  policy.members = ids(6, 5, 4);
  EXPECT_EQ(set.slots_for(policy), ids(4, 5, 6));
  policy.members = ids(4, 5, 7);
  EXPECT_EQ(set.slots_for(policy), ids(4, 5, 0));
}

TEST(Describe, SaysWhatADirectorySurvivesWhoReadsItAndWhatItCosts) {
  const Config config = parse(kFive + R"(
policies:
  raid: {scheme: secure-raid, secrecy: 1, backends: [a, b, c, d]}
  bare: {scheme: shamir, secrecy: 2, cipher: none}
  open: {scheme: rs, parity: 0}
  idle: {}
directories: {/raid: raid, /bare: bare, /open: open}
key: {secrecy: 2, passphrase: ask}
)");
  const auto at = [&](std::string_view path) {
    return describe_protection(config.policies.policy_for(path), config);
  };
  EXPECT_EQ(at("/raid").summary, "secure-raid, data 2 + secrecy 1 + parity 1, under aes-256-ctr");
  EXPECT_EQ(at("/raid").survives, "the loss of any 1 of its 4 backends (a, b, c, d)");
  EXPECT_EQ(at("/raid").cost, "2 times the bytes");
  EXPECT_EQ(at("/").survives, "the loss of any 1 of 5 backends");
  EXPECT_EQ(at("/").readers, "whoever holds 3 backends and the passphrase");
  EXPECT_EQ(at("/").warning, "");
  EXPECT_TRUE(mentions(at("/bare").readers, "whoever holds 3 backends;"));
  EXPECT_TRUE(mentions(at("/open").warning, "parity 0"));
  EXPECT_TRUE(mentions(describe_config(config), "rs is not secret"));
  EXPECT_TRUE(mentions(find_warnings(config).at(0), "policy \"idle\" protects nothing"));
}

}  // namespace
}  // namespace strewfs

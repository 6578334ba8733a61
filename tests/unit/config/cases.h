#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace strewfs {

inline const std::string kThree = "backends: {a: a, b: b, c: c}\n";
inline const std::string kFive = "backends: {a: a, b: b, c: c, d: d, e: e}\n";
// The third backend follows on line 4.
inline const std::string kTwoAnd = "backends:\n  a: a\n  b: b\n  c: ";

// The message of the error that `action` throws.
inline std::string refusal_of(const std::function<void()>& action, Fault fault = Fault::kUsage) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), fault) << error.what();
    return error.what();
  }
  return "(accepted)";
}

inline testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess() << text;
  return testing::AssertionFailure() << "no \"" << part << "\" in: " << text;
}

inline Config parse(const std::string& text) {
  Config config = parse_config(text, "/nowhere/vault.yaml");
  require_enough_backends(config);
  return config;
}

inline std::string refusal(const std::string& text) {
  return refusal_of([&] { parse(text); });
}

struct Refused {
  std::string text;
  int line;
  std::string cause;
};

// Each message has its line, the cause and a mend, and never the secret "hunter2".
inline void expect_refused(const std::vector<Refused>& cases) {
  for (const auto& [text, line, cause] : cases) {
    SCOPED_TRACE(text.substr(0, 200));
    const std::string message = refusal(text);
    EXPECT_TRUE(mentions(message, fmt::format("/nowhere/vault.yaml:{}: ", line)));
    EXPECT_TRUE(mentions(message, cause));
    EXPECT_TRUE(mentions(message, "; ")) << "there is no mend";
    EXPECT_FALSE(mentions(message, "hunter2"));
  }
}

}  // namespace strewfs

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "backends/open.h"
#include "base/text.h"
#include "cli/verbs.h"
#include "config/config.h"
#include "config/describe.h"

namespace strewfs {
namespace {

using Json = nlohmann::ordered_json;

Json directory_report(const DirectoryRule& rule, const Config& config) {
  const Policy& policy = config.policies.policy_for(rule.path);
  const Protection protection = describe_protection(policy, config);
  std::vector<std::string> backends = policy.backends;
  if (backends.empty()) {
    for (const BackendConfig& backend : config.backends) backends.push_back(backend.name);
  }
  return {
      {"path", rule.path},
      {"policy", policy.name},
      {"scheme", traits_of(policy.coding.scheme).name},
      {"cipher", name_of(policy.coding.cipher)},
      {"data", policy.coding.data},
      {"parity", policy.coding.parity},
      {"secrecy", policy.coding.secrecy},
      {"backends", backends},
      {"stripe_size", policy.stripe_size},
      {"cell_size", policy.coding.cell_size},
      {"overhead", policy.coding.overhead()},
      {"survives", protection.survives},
      {"readers", protection.readers},
      {"warning", protection.warning.empty() ? Json() : Json(protection.warning)},
  };
}

void print_config_json(const Config& config) {
  Json backends = Json::array();
  for (const BackendConfig& backend : config.backends) {
    backends.push_back({{"name", backend.name}, {"url", describe(backend.options)}});
  }
  Json directories = Json::array();
  for (const DirectoryRule& rule : config.policies.rules) {
    directories.push_back(directory_report(rule, config));
  }
  const bool has_passphrase = config.key.passphrase.kind != PassphraseSource::Kind::kNone;
  const Json report = {
      {"volume", config.volume ? Json(to_hex(*config.volume)) : Json()},
      {"backends", backends},
      {"directories", directories},
      {"policies_given", config.policies_given},
      {"key", {{"secrecy", config.key.secrecy}, {"passphrase", has_passphrase}}},
      {"state_dir", config.state_dir},
      {"memory_bytes", config.memory_bytes},
      {"timeout_seconds", std::chrono::duration<double>(config.timeout).count()},
      {"warnings", find_warnings(config)},
  };
  fmt::print("{}\n", report.dump(2, ' ', true, Json::error_handler_t::replace));
}

void print_text(const Config& config) {
  for (const BackendConfig& backend : config.backends) {
    fmt::print("backend \"{}\": {}\n", backend.name, printable(describe(backend.options)));
  }
  fmt::print("{}", describe_config(config));
  if (!config.policies_given) {
    fmt::print("No policy is named, so a volume that exists keeps those that it has recorded.\n");
  }
  fmt::print("The config is valid. No backend was contacted.\n");
}

ExitCode check_config(const Arguments& arguments) {
  const Config config = load_config(arguments.value("CONFIG"));
  if (arguments.has("--json")) {
    print_config_json(config);
  } else {
    print_text(config);
  }
  return ExitCode::kFine;
}

}  // namespace

Verb check_config_verb() {
  return {"check-config",
          "Validate a config without touching a backend, and say what it protects",
          {{"CONFIG", "The config file"}, {"--json", "Print the report as JSON"}},
          check_config};
}

}  // namespace strewfs

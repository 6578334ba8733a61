#include "config/draft.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "config/paths.h"
#include "config/url.h"

namespace strewfs {
namespace {

constexpr std::size_t kLongestDraftedName = 32;

constexpr std::string_view kPersonalSettings = R"(
# This machine alone:
durability: local  # saving does not wait for the backends
disk_cache: 2GiB
memory: 512MiB  # for large uploads, since consumer clouds take few files a second
on_problem: notify-send --app-name=strewfs -- "$STREWFS_TITLE" "$STREWFS_MESSAGE"
)";

// A YAML scalar that the config reader takes as exactly `text`.
std::string as_scalar(std::string_view text) {
  const bool is_syntax = text.empty() || text.starts_with('-') || to_lower(text) == "null";
  if (is_made_of(text, "/._-") && !is_syntax) return std::string(text);
  std::string scalar = "'";
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with('\'') || text.starts_with("${")) scalar += text.front();
    scalar += text.front();
  }
  return scalar + "'";
}

// The same for text that no reader has checked yet. `what` names it.
std::string checked_scalar(std::string_view text, std::string_view what) {
  if (text.empty() || printable(text) != text || trim(text) != text) {
    fail(Fault::kUsage,
         "{} is empty, starts or ends with a space, holds a control character or is not UTF-8; "
         "choose another",
         what);
  }
  return as_scalar(text);
}

// Whatever looks like one is left for the reader to judge.
bool looks_like_url(std::string_view location) {
  return location.find(':') < location.find('/');
}

bool is_rclone_location(std::string_view location) {
  return to_lower(location).starts_with("rclone:");
}

std::string draft_backend(const DraftBackend& backend) {
  const std::string& location = backend.location;
  std::string url = checked_scalar(location, "a backend's place");
  if (!looks_like_url(location) && !location.starts_with("~/")) {
    url = checked_scalar(absolute_path(location, current_directory()), "a backend's place");
  }
  std::string more;
  if (scheme_of(location) == "azure") more += "    key: ${AZURE_STORAGE_KEY}\n";
  // A mount at login would lack the variable.
  const char* remotes = is_rclone_location(location) ? std::getenv("RCLONE_CONFIG") : nullptr;
  if (remotes != nullptr && access(remotes, R_OK) == 0) {
    const std::string path = absolute_path(remotes, current_directory());
    more += fmt::format("    rclone_config: {}\n", checked_scalar(path, "RCLONE_CONFIG"));
  }
  if (!backend.provider.empty()) {
    more += fmt::format("    provider: {}\n", checked_scalar(backend.provider, "a provider"));
  }
  const std::string name = checked_scalar(backend.name, "a backend's name");
  return more.empty() ? fmt::format("  {}: {}\n", name, url)
                      : fmt::format("  {}:\n    url: {}\n{}", name, url, more);
}

std::string draft_key(const KeyConfig& key) {
  using Source = PassphraseSource::Kind;
  const PassphraseSource& source = key.passphrase;
  std::string text;
  if (source.kind == Source::kAsk) {
    text = "  passphrase: ask\n";
  } else if (source.kind != Source::kNone) {
    const std::string_view form = source.kind == Source::kFile ? "file" : "command";
    text = fmt::format("  passphrase_{}: {}\n", form,
                       checked_scalar(source.argument, "the name of the passphrase file"));
  }
  if (key.secrecy_given) text += fmt::format("  secrecy: {}\n", key.secrecy);
  return text.empty() ? "" : "\nkey:\n" + text;
}

// `amount` in the first of `units` that divides it, or else in the last.
std::string in_whole_units(std::uint64_t amount,
                           std::initializer_list<std::pair<const char*, std::uint64_t>> units) {
  std::string text;
  for (const auto& [name, factor] : units) {
    text = fmt::format("{}{}", amount / factor, name);
    if (amount % factor == 0) break;
  }
  return text;
}

std::string draft_size(std::uint64_t size_bytes) {
  return in_whole_units(size_bytes, {{"MiB", kMiB}, {"KiB", kKiB}, {"B", 1}});
}

std::string draft_duration(Duration duration) {
  return in_whole_units(
      static_cast<std::uint64_t>(duration / std::chrono::milliseconds(1)),
      {{"d", 86'400'000}, {"h", 3'600'000}, {"min", 60'000}, {"s", 1000}, {"ms", 1}});
}

std::string draft_policy(const Policy& policy) {
  const Coding& coding = policy.coding;
  const SchemeTraits& traits = traits_of(coding.scheme);
  std::string text = fmt::format("  {}:\n", checked_scalar(policy.name, "a policy's name"));
  const auto add = [&](std::string_view key, const auto& value) {
    text += fmt::format("    {}: {}\n", key, value);
  };
  add("scheme", traits.name);
  if (coding.cipher != traits.default_cipher) add("cipher", name_of(coding.cipher));
  if (policy.keeps_data) add("data", coding.data);
  add("parity", coding.parity);
  if (traits.secrecy_rule == SecrecyRule::kExtraShares ||
      (traits.secrecy_rule == SecrecyRule::kBelowData && coding.secrecy != coding.data - 1)) {
    add("secrecy", coding.secrecy);
  }
  std::vector<std::string> backends;
  for (const std::string& name : policy.backends) {
    backends.push_back(checked_scalar(name, "a backend's name"));
  }
  if (!backends.empty()) add("backends", "[" + join(backends, ", ") + "]");
  add("stripe_size", draft_size(policy.stripe_size));
  if (coding.cell_size != Coding().cell_size) add("cell_size", draft_size(coding.cell_size));
  if (policy.dedup()) {
    add("dedup", "true");
    add("chunk_size", draft_size(policy.chunk_size));
  }
  if (policy.compression) add("compression", "zstd");
  return text;
}

std::string draft_policies(const PolicySet& set) {
  std::string text =
      "\n# Without `policies` and `directories`, this machine would follow the volume's own.\n"
      "policies:\n";
  for (const Policy& policy : set.policies) text += draft_policy(policy);
  text += "directories:\n";
  for (const DirectoryRule& rule : set.rules) {
    text += fmt::format("  {}: {}\n", checked_scalar(rule.path, "a directory"),
                        checked_scalar(rule.policy, "a policy's name"));
  }
  return text;
}

// What all machines have in common.
std::string draft_sharing(const Draft& draft) {
  std::string text = draft.has_many_writers ? "writers: many\n" : "";
  if (!draft.coordinator.empty()) {
    text += fmt::format("coordinator: {}\n", checked_scalar(draft.coordinator, "the coordinator"));
  }
  if (const HistoryConfig& history = draft.history; history.is_on()) {
    const std::string keep = draft_duration(history.keep);
    text += history.every == HistoryConfig().every
                ? fmt::format("history: {}\n", keep)
                : fmt::format("history: {{keep: {}, every: {}}}\n", keep,
                              draft_duration(history.every));
  }
  return text.empty() ? "" : "\n" + text;
}

// The words that could name a place, the best first.
std::vector<std::string> name_candidates(const std::string& location) {
  const std::string text =
      looks_like_url(location) ? location : absolute_path(location, current_directory());
  if (is_rclone_location(text)) {
    const std::vector<std::string_view> parts = split(text, ':');
    return {std::string(parts.size() > 1 ? parts[1] : "")};
  }
  const std::vector<std::string_view> parts = split(text, '/');
  if (!looks_like_url(text)) return {parts.rbegin(), parts.rend()};
  // Credentials before the host are refused later, and must not be shown as a name.
  if (parts.size() < 2 || text.find('@') != std::string::npos) return {};
  return {std::string(parts[1].substr(0, parts[1].find(':')))};
}

void require_redundancy(const std::vector<std::string>& locations) {
  if (locations.size() >= 2) return;
  fail(Fault::kUsage,
       "one backend gives no redundancy; name three or more, or write a config with `parity: 0` "
       "and a passphrase (see strewfs.yaml(5))");
}

// The entry's lines, from just after its name.
std::string draft_place(const BackendOptions& options) {
  std::string text;
  const auto add = [&](std::string_view key, std::string_view value) {
    if (!value.empty()) text += fmt::format("\n    {}: {}", key, as_scalar(value));
  };
  const auto below = [](const std::string& top, const std::string& path) {
    return path.empty() ? top : top + "/" + path;
  };
  std::string_view missing;
  if (const auto* s3 = std::get_if<S3Options>(&options.place)) {
    add("url", below("s3://" + s3->bucket, s3->prefix));
    add("endpoint", s3->endpoint);
    add("region", s3->region);
    if (s3->addressing != S3Addressing::kAutomatic) {
      add("addressing", s3->addressing == S3Addressing::kPath ? "path" : "virtual-host");
    }
    missing = "add access_key and secret_key";
  } else if (const auto* dav = std::get_if<WebDavOptions>(&options.place)) {
    add("url", dav->url);
    missing = dav->bearer_token.empty() ? "add user and password" : "add bearer_token";
  } else if (const auto* azure = std::get_if<AzureOptions>(&options.place)) {
    add("url", below("azure://" + azure->account + "/" + azure->container, azure->prefix));
    add("endpoint", azure->endpoint);
    missing = "add key or sas";
  } else if (const auto* remote = std::get_if<RcloneOptions>(&options.place)) {
    add("url", fmt::format("rclone:{}:{}", remote->remote, remote->path));
    return text + printable(fmt::format("  # set it up with `rclone config`{}{} {}",
                                        remote->type.empty() ? "" : ": ", remote->type,
                                        remote->server_url));
  } else {
    return ' ' + as_scalar(std::get<DirectoryOptions>(options.place).path);
  }
  return fmt::format("{}\n    # {}{}", text, missing,
                     options.ca_file.empty() ? "" : ", and ca_file");
}

}  // namespace

Draft plain_draft(const std::vector<std::string>& locations) {
  require_redundancy(locations);
  Draft draft;
  for (const std::string& location : locations) {
    draft.backends.push_back({fmt::format("backend{}", draft.backends.size() + 1), location});
  }
  // Either of two backends holds the whole key, so a passphrase must guard it.
  if (locations.size() == 2) draft.key.passphrase.kind = PassphraseSource::Kind::kAsk;
  return draft;
}

Draft personal_draft(const std::vector<std::string>& locations) {
  require_redundancy(locations);
  return {.backends = name_backends(locations),
          .key = {.passphrase = {PassphraseSource::Kind::kAsk}},
          .history = {.keep = std::chrono::days(30)},
          .has_many_writers = true,
          .is_personal = true};
}

std::vector<DraftBackend> name_backends(const std::vector<std::string>& locations) {
  std::vector<DraftBackend> backends;
  for (const std::string& location : locations) {
    // Each place tends to end in the same folder, which tells none from another.
    const auto is_telling = [&](const std::string& word) {
      const auto holders = std::ranges::count_if(locations, [&](const std::string& other) {
        return std::ranges::count(split(std::string_view(other).substr(other.rfind(':') + 1), '/'),
                                  word) > 0;
      });
      return (holders < 2 || looks_like_url(location)) && !word.empty() &&
             word.size() <= kLongestDraftedName && printable(word) == word && trim(word) == word &&
             word.find('$') == std::string::npos;
    };
    const std::vector<std::string> words = name_candidates(location);
    const auto name = std::ranges::find_if(words, is_telling);
    backends.push_back(
        {name != words.end() ? *name : fmt::format("backend{}", backends.size() + 1), location});
  }
  make_names_distinct(backends);
  return backends;
}

void make_names_distinct(std::vector<DraftBackend>& backends) {
  std::set<std::string> taken;
  for (DraftBackend& backend : backends) {
    const std::string stem = backend.name;
    for (int number = 2; !taken.insert(to_lower(backend.name)).second; ++number) {
      backend.name = fmt::format("{}-{}", stem, number);
    }
  }
}

std::string draft_config(const Draft& draft) {
  std::string text = "# A strewfs volume. strewfs.yaml(5) describes every setting.\n\n";
  if (draft.volume) text += fmt::format("volume: \"{}\"\n\n", to_hex(*draft.volume));
  text += "backends:\n";
  for (const DraftBackend& backend : draft.backends) text += draft_backend(backend);
  text += draft_key(draft.key) + draft_sharing(draft);
  if (draft.policies) text += draft_policies(*draft.policies);
  if (draft.is_personal) text += kPersonalSettings;
  return text;
}

std::string draft_kit_config(const Config& config, std::string_view volume_id,
                             bool has_passphrase) {
  std::string text = fmt::format("volume: \"{}\"\nbackends:\n", volume_id);
  for (const BackendConfig& backend : config.backends) {
    text += fmt::format("  {}:{}\n", as_scalar(backend.name), draft_place(backend.options));
  }
  if (has_passphrase) text += "key:\n  passphrase: ask\n";
  if (config.signature)
    text += fmt::format("signature:\n  public_key_file: {}\n", kKitPublicKeyFile);
  return text;
}

}  // namespace strewfs

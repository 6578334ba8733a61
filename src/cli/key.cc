#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/edited_config.h"
#include "cli/mounts.h"
#include "cli/target.h"
#include "cli/verbs.h"

namespace strewfs {
namespace {

using Kind = PassphraseSource::Kind;

void print_result(const Arguments& arguments, const Json& result) {
  if (arguments.has("--json")) {
    print_json(result);
    return;
  }
  fmt::print("The key {} {} passphrase. Such a key needs {}, and survives the loss of {}.\n",
             result["dry_run"] ? "would have" : "has", result["passphrase"] ? "a" : "no",
             count_of(result["secrecy"].get<int>() + 1, "backend"), result["survives"].get<int>());
}

// `age` is "old" or "new".
PassphraseSource source_in(const Arguments& arguments, std::string_view age) {
  const std::string file = fmt::format("--{}-passphrase-file", age);
  const std::string command = fmt::format("--{}-passphrase-command", age);
  if (arguments.has(file) && arguments.has(command)) {
    fail(Fault::kUsage, "give either {} or {}", file, command);
  }
  if (arguments.has(file)) return {Kind::kFile, arguments.value(file)};
  if (arguments.has(command)) return {Kind::kCommand, arguments.value(command)};
  return {};
}

// The first of `sources` that there is, or else the terminal.
Secret obtain(std::initializer_list<PassphraseSource> sources, std::string_view age) {
  PassphraseSource chosen{Kind::kAsk};
  for (const PassphraseSource& source : sources) {
    if (source.kind == Kind::kNone) continue;
    chosen = source;
    break;
  }
  if (chosen.kind == Kind::kAsk && isatty(STDIN_FILENO) == 0) {
    fail(Fault::kUsage,
         "there is no terminal to ask for the {0} passphrase; pass --{0}-passphrase-file or "
         "--{0}-passphrase-command",
         age);
  }
  return obtain_passphrase(chosen, age == "new");
}

// An empty passphrase is none.
bool unlocks(const Config& config, const Secret& passphrase) {
  try {
    const OpenVolume open(config, {.passphrase = passphrase});
    return true;
  } catch (const Error& error) {
    if (error.fault() != Fault::kDenied) throw;
    return false;
  }
}

ExitCode passwd(const Arguments& arguments) {
  const std::string volume = arguments.value("VOLUME");
  const Config config = load_config(config_path_of(volume));
  const PassphraseSource given_old = source_in(arguments, "old");
  const PassphraseSource given_new = source_in(arguments, "new");
  const bool drops = arguments.has("--drop");
  if (drops && given_new.kind != Kind::kNone) {
    fail(Fault::kUsage, "give either --drop or a new passphrase");
  }

  // The config's passphrase is the old one, unless there is none or it is given another way.
  const bool is_keyless = unlocks(config, Secret());
  const bool config_is_new = is_keyless || given_old.kind != Kind::kNone;
  Secret opener = is_keyless ? Secret() : obtain({given_old, config.key.passphrase}, "old");
  const bool is_right = is_keyless || unlocks(config, opener);
  const bool new_is_known = given_new.kind != Kind::kNone || config_is_new;
  Secret fresh;
  if (!drops && (is_right || new_is_known)) {
    fresh = obtain({given_new, config_is_new ? config.key.passphrase : PassphraseSource()}, "new");
  }
  if (!is_right) {
    if (fresh.empty() || !unlocks(config, fresh)) {
      fail(Fault::kFailed,
           "wrong passphrase for this volume; if the config names the new one already, pass the "
           "old one with --old-passphrase-file");
    }
    opener = fresh;  // an earlier run came this far
  }

  Json request = {{"command", "passwd"}, {"dry_run", arguments.has("--dry-run")}};
  if (!drops) {
    const Secret stretched = encode_stretched(stretch_new_passphrase(fresh, {}, kernel_random()));
    request["stretched"] = to_hex(as_bytes(stretched.reveal()));
  }
  print_result(arguments, run_on_volume(volume, request, administration_options(arguments),
                                        {.passphrase = opener}));
  if (!arguments.has("--json") && !arguments.has("--dry-run")) {
    fmt::print("See that `key:` in each machine's config {}.\n",
               drops ? "names no passphrase" : "leads to the new passphrase");
  }
  return ExitCode::kFine;
}

ExitCode reshare(const Arguments& arguments) {
  const std::string volume = arguments.value("VOLUME");
  print_result(
      arguments,
      run_on_volume(volume,
                    with_edited_config(
                        {{"command", "reshare"}, {"dry_run", arguments.has("--dry-run")}}, volume),
                    administration_options(arguments)));
  return ExitCode::kFine;
}

}  // namespace

Verb key_passwd_verb() {
  return {
      "key passwd", "Set, change or drop the passphrase",
      with_overrides({{"VOLUME", "A config file or a mount point"},
                      {"--old-passphrase-file FILE", "If not the config's"},
                      {"--old-passphrase-command COMMAND", "If not the config's"},
                      {"--new-passphrase-file FILE", "If not the config's, and not asked"},
                      {"--new-passphrase-command COMMAND", "If not the config's, and not asked"},
                      {"--drop", "Have no passphrase"},
                      {"--dry-run", "Only say what would be done"},
                      {"--json", "Print the result as JSON"}}),
      passwd};
}

Verb key_reshare_verb() {
  return {"key reshare", "Split the key anew, with the config's key.secrecy",
          with_overrides({{"VOLUME", "A config file or a mount point"},
                          {"--dry-run", "Only say what would be done"},
                          {"--json", "Print the result as JSON"}}),
          reshare};
}

}  // namespace strewfs

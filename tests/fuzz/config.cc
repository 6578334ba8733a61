// A config file. Parsing one touches no backend and runs no command.
#include "config/config.h"

#include "base/text.h"
#include "config/encoding.h"
#include "tests/fuzz/target.h"

namespace strewfs::fuzz {
namespace {

// Keys that end in "_file" are read at once, and a fuzzer must not choose which files are opened.
// A dedup_secret takes Argon2's time. An escape could spell either.
bool is_off_limits(std::string_view input) {
  const std::string text = to_lower(decode_text(input).value_or(""));
  const auto holds = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  return holds("file") || holds("p_secret") || holds("\\");
}

}  // namespace

void parse(std::string_view input) {
  if (is_off_limits(input)) return;
  try {
    const Config config = parse_config(input, "/nonexistent/volume.yaml");
    require_enough_backends(config);
    require(!config.backends.empty());
    for (const DirectoryRule& rule : config.policies.rules) {
      const Coding& coding = config.policies.policy_for(rule.path).coding;
      require(!find_flaw(coding) && coding.share_count() <= std::ssize(config.backends));
    }
  } catch (const Error& error) {
    require(error.fault() == Fault::kUsage);
    throw;
  }
}

std::vector<std::string> seeds() {
  return {
      "backends: {a: one, b: two, c: three}\nstate_dir: state\n",
      "\xef\xbb\xbf---\r\nbackends:\r\n  a: &place one\r\n  b: {url: two}\r\nstate_dir: state\r\n"
      "key: {passphrase: ask}\r\n",
      R"(volume: 9f2c41d07be35a68c1d4e07a5b3f8e21
backends:
  drive: vault
  bucket: {url: "s3://bucket/prefix", endpoint: "https://s3.example.com", region: eu-central-1,
           access_key: id, secret_key: secret, upload_limit: 2MiB}
  home: {url: "https://cloud.example.org/dav/vault", user: me, password: secret}
  blob: {url: "azure://account/container/prefix", key: c2VjcmV0}
policies:
  default: {scheme: aes, parity: 1, cipher: aes-128-gcm, stripe_size: 0.25GiB, cell_size: 4KiB}
  contracts: {scheme: secure-raid, data: 2, parity: 1, secrecy: 1}
  backups: {scheme: caont-rs, backends: [drive, bucket, home], chunk_size: 8KiB, compression: zstd}
directories: {/contracts: contracts, /backups/old/: backups}
key: {secrecy: 1, passphrase_command: "true"}
state_dir: state
memory: 256 MiB
timeout: 30s
commit_interval: 500ms
gc_grace: 1h
engine: jerasure
read: greedy
)"};
}

}  // namespace strewfs::fuzz

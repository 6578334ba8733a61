// What a config does with files, links, the environment, commands and the terminal.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <pty.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/file.h"
#include "base/home_directory.h"
#include "base/text.h"
#include "cases.h"
#include "config/config.h"
#include "config/draft.h"
#include "config/keys.h"
#include "config/paths.h"
#include "config/yaml_tree.h"

namespace strewfs {
namespace {

namespace fs = std::filesystem;
using Kind = PassphraseSource::Kind;

// Runs in an empty directory, and restores what a test may change about the process.
class OnThisMachine : public testing::Test {
 protected:
  OnThisMachine() {
    std::string name = testing::TempDir() + "strewfs-config-XXXXXX";
    require(mkdtemp(name.data()) != nullptr);
    fs::current_path(name);
    here_ = current_directory();
  }
  ~OnThisMachine() override {
    dup2(input_.get(), STDIN_FILENO);
    setenv("HOME", home_.c_str(), 1);
    unsetenv("XDG_STATE_HOME");
    fs::current_path(origin_);
    fs::remove_all(here_);
  }

  static Config load(const std::string& path, const std::string& text) {
    replace_file(path, as_bytes(text));
    return load_config(path);
  }

  static std::string directory_of(const Config& config, std::size_t backend) {
    return std::get<DirectoryOptions>(config.backends.at(backend).options.place).path;
  }

  static std::string passphrase(const PassphraseSource& source, bool is_new = false) {
    return std::string(forms_of_passphrase(obtain_passphrase(source, is_new)).back().reveal());
  }

  const std::string origin_ = current_directory();
  const std::string home_ = home_directory("").value_or("/");
  const Descriptor input_{dup(STDIN_FILENO)};
  std::string here_;
};

TEST_F(OnThisMachine, PathsStartAtTheRealConfigAndNothingIsCreated) {
  make_directories("etc");
  setenv("HOME", "/home/someone", 1);
  load("etc/v.yaml", "backends: {a: a, b: ../b, c: ~/c}");
  fs::create_symlink("etc/v.yaml", "link.yaml");
  const Config config = load_config("link.yaml");
  EXPECT_EQ(config.path, here_ + "/etc/v.yaml");
  EXPECT_EQ(directory_of(config, 0), here_ + "/etc/a");
  EXPECT_EQ(directory_of(config, 1), here_ + "/b");
  EXPECT_EQ(directory_of(config, 2), "/home/someone/c");
  EXPECT_FALSE(fs::exists("etc/a"));
}

TEST_F(OnThisMachine, AConfigThatCannotBeReadIsAUsageError) {
  EXPECT_TRUE(mentions(refusal_of([] { load_config("none.yaml"); }), "none.yaml: No such file"));
  EXPECT_TRUE(mentions(refusal_of([] { load_config("."); }), "Is a directory"));
  EXPECT_TRUE(mentions(refusal_of([] { load_config("/dev/zero"); }), "larger than 1 MiB"));
}

TEST_F(OnThisMachine, EachConfigHasItsOwnStateDirectoryWithOrWithoutAnEnvironment) {
  make_directories("other");
  setenv("XDG_STATE_HOME", "/xdg/", 1);
  const std::string first = load("vault.yaml", kThree).state_dir;
  EXPECT_TRUE(first.starts_with("/xdg/strewfs/vault-")) << first;
  EXPECT_EQ(load_config("other/../vault.yaml").state_dir, first);
  EXPECT_NE(load("other/vault.yaml", kThree).state_dir, first);
  unsetenv("XDG_STATE_HOME");
  unsetenv("HOME");
  EXPECT_TRUE(mentions(load_config("vault.yaml").state_dir, "/.local/state/strewfs/vault-"));
}

TEST_F(OnThisMachine, LinksDoNotHideThatTwoBackendsAreOnePlace) {
  fs::create_symlink("a", "c");
  EXPECT_TRUE(mentions(refusal_of([] { load("v.yaml", kThree); }), "same place as backend \"a\""));
  make_directories("a");
  EXPECT_TRUE(mentions(refusal_of([] { load("v.yaml", kThree); }), "same place as backend \"a\""));
  fs::create_symlink("loop", "loop");
  EXPECT_EQ(load("v.yaml", "backends: {a: a, b: b, c: loop/c}").backends.size(), 3);
}

TEST_F(OnThisMachine, TheMountPointHidesNothingThatTheVolumeNeeds) {
  const Config config = load("v.yaml",
                             "backends: {a: clouds/a, b: b, c: c}\nstate_dir: s/state\n"
                             "disk_cache: {size: 1G, directory: cache}");
  fs::create_symlink("clouds", "link");
  const auto mounting_at = [&](const std::string& path) {
    return refusal_of([&] { check_mount_point(config, path); });
  };
  EXPECT_TRUE(mentions(mounting_at("link/"), "backend \"a\" lies inside the mount point"));
  EXPECT_TRUE(mentions(mounting_at("b/mnt"), "backend \"b\" contains the mount point"));
  EXPECT_TRUE(mentions(mounting_at(here_ + "/s"), "state directory lies inside"));
  EXPECT_TRUE(mentions(mounting_at("cache"), "disk cache is the same place"));
  EXPECT_EQ(mounting_at("cloud"), "(accepted)");
}

TEST_F(OnThisMachine, ASecretFileIsOneLineHoweverItWasSaved) {
  const auto token = [] {
    const Config config =
        load("v.yaml", "backends: {a: a, b: b, c: {url: 'https://h', bearer_token_file: t}}");
    return std::get<WebDavOptions>(config.backends.at(2).options.place).bearer_token;
  };
  EXPECT_TRUE(mentions(refusal_of(token), here_ + "/t: No such file"));
  replace_file("t", as_bytes("\xef\xbb\xbfhunter2 \r\n"));
  EXPECT_EQ(token().reveal(), "hunter2");
  replace_file("t", as_bytes("hunter2\nX-Header: y\n"));
  EXPECT_TRUE(mentions(refusal_of(token), "not one line"));
  EXPECT_FALSE(mentions(refusal_of(token), "hunter2"));
}

TEST_F(OnThisMachine, ADraftNamesExactlyThePlacesThatWereTyped) {
  const std::vector<std::string> typed = {"plain", "it's #1: ${HOME}/..x", "a$${b}", "null"};
  std::vector<std::string> arguments;
  for (const std::string& name : typed) arguments.push_back("./" + name);
  const Config config = parse_config(draft_config(plain_draft(arguments)), "/elsewhere/v.yaml");
  for (std::size_t i = 0; i < typed.size(); ++i) {
    EXPECT_EQ(directory_of(config, i), here_ + '/' + typed[i]);
  }
  EXPECT_EQ(parse_config(draft_config(plain_draft({"a", "b"})), "v.yaml").key.passphrase.kind,
            Kind::kAsk);
  EXPECT_TRUE(
      mentions(draft_config(plain_draft({"a", "b", "azure://c/d"})), "${AZURE_STORAGE_KEY}"));
  EXPECT_TRUE(mentions(refusal_of([] { draft_config(plain_draft({"a"})); }), "no redundancy"));
  EXPECT_TRUE(mentions(refusal_of([] { draft_config(plain_draft({"a", "b\nkey:"})); }),
                       "control character"));
}

TEST_F(OnThisMachine, TheExactFormOfAPassphraseLosesOneLineEndAndNothingElse) {
  const auto from_file = [](const std::string& content) {
    replace_file("pass", as_bytes(content));
    return passphrase({Kind::kFile, "pass"});
  };
  EXPECT_TRUE(mentions(refusal_of([] { passphrase({Kind::kFile, "pass"}); }), "No such file"));
  EXPECT_EQ(from_file(" a b "), " a b ");
  EXPECT_EQ(from_file("a\n"), "a");
  EXPECT_EQ(from_file("a\r\n"), "a");
  EXPECT_EQ(from_file("a\n\n"), "a\n");
  EXPECT_TRUE(mentions(refusal_of([&] { from_file("\r\n"); }), "is empty"));
}

TEST_F(OnThisMachine, APassphraseCommandRunsBesideTheConfigAndOnlyWhenNeeded) {
  make_directories("etc");
  replace_file("etc/pass", as_bytes("secret\n"));
  const Config config = load("etc/v.yaml", kThree + "key: {passphrase_command: tee ran <pass}");
  EXPECT_FALSE(fs::exists("etc/ran"));
  EXPECT_EQ(passphrase(config.key.passphrase), "secret");
  EXPECT_TRUE(fs::exists("etc/ran"));

  const auto failure = [](const std::string& command, Fault fault) {
    return refusal_of([&] { passphrase({Kind::kCommand, command}); }, fault);
  };
  EXPECT_TRUE(mentions(failure("echo partial; exit 3", Fault::kFailed), "exit code 3"));
  EXPECT_TRUE(mentions(failure("true", Fault::kUsage), "is empty"));
  EXPECT_TRUE(mentions(failure("yes", Fault::kUsage), "longer than"));
}

TEST_F(OnThisMachine, APassphraseIsAskedOnlyAtATerminalAndTwiceIfNew) {
  dup2(open_file("/dev/null", O_RDONLY).get(), STDIN_FILENO);
  EXPECT_TRUE(mentions(refusal_of([] { passphrase({Kind::kAsk}); }), "no terminal"));

  int outer = -1;
  int inner = -1;
  ASSERT_EQ(openpty(&outer, &inner, nullptr, nullptr, nullptr), 0);
  const Descriptor keyboard(outer);
  dup2(Descriptor(inner).get(), STDIN_FILENO);
  write_fully(keyboard.get(), as_bytes("old\nnew words\nnew words\nnew words\nwen words\n"));
  EXPECT_EQ(passphrase({Kind::kAsk}), "old");
  EXPECT_EQ(passphrase({Kind::kAsk}, true), "new words");
  EXPECT_TRUE(mentions(refusal_of([] { passphrase({Kind::kAsk}, true); }), "differ"));
  termios after{};
  ASSERT_EQ(tcgetattr(STDIN_FILENO, &after), 0);
  EXPECT_NE(after.c_lflag & ECHO, 0U);
}

// The tests below run at the top of the source tree.

TEST(ShippedFiles, EveryExampleIsValid) {
  int examples = 0;
  for (const fs::path& path : fs::directory_iterator("config")) {
    if (path.extension() != ".yaml" || path.filename() == "server.yaml") continue;
    EXPECT_EQ(refusal_of([&] { load_config(path); }), "(accepted)");
    ++examples;
  }
  EXPECT_GE(examples, 4);
}

using Names = std::set<std::string>;

Names names_in(std::initializer_list<Keys> lists) {
  Names names;
  for (const Keys& keys : lists) {
    for (const std::string_view name : split(keys.known, ' ')) names.emplace(name);
  }
  return names;
}

TEST(ShippedFiles, TheSchemaHasExactlyTheReadersKeys) {
  const YamlNode schema = parse_yaml(read_file("config/strewfs.schema.json", kMiB), "schema");
  const auto keys_at = [&](std::string_view path) {
    const YamlNode* node = &schema;
    for (const std::string_view step : split(path, '/')) {
      const auto child = std::ranges::find(node->children, step, &YamlNode::key);
      if (child == node->children.end()) return Names();
      node = &*child;
    }
    Names names;
    for (const YamlNode& child : node->children) names.insert(child.key);
    return names;
  };
  EXPECT_EQ(keys_at("properties"), names_in({kTopKeys}));
  EXPECT_EQ(keys_at("$defs/policy/properties"), names_in({kPolicyKeys}));
  EXPECT_EQ(keys_at("$defs/key/properties"), names_in({kKeyKeys}));
  EXPECT_EQ(keys_at("properties/signature/properties"), names_in({kSignatureKeys}));
  EXPECT_EQ(keys_at("$defs/disk_cache/properties"), names_in({kDiskCacheKeys}));
  EXPECT_EQ(keys_at("$defs/backend/properties"),
            names_in({kDirectoryKeys, kS3Keys, kWebDavKeys, kAzureKeys, kRcloneKeys}));
}

TEST(ShippedFiles, TheManualHasAnEntryForExactlyTheReadersKeys) {
  const std::string manual = read_file("man/strewfs.yaml.5", kMiB);
  const std::vector<std::string_view> lines = split(manual, '\n');
  Names entries;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (lines[i - 1] != ".TP") continue;
    for (const std::string_view word : split(lines[i], ' ')) {
      if (word.front() >= 'a' && word.front() <= 'z') entries.emplace(word);
    }
  }
  EXPECT_EQ(entries,
            names_in({kTopKeys, kPriceKeys, kPolicyKeys, kKeyKeys, kSignatureKeys, kDiskCacheKeys,
                      kDirectoryKeys, kS3Keys, kWebDavKeys, kAzureKeys, kRcloneKeys}));
}

}  // namespace
}  // namespace strewfs

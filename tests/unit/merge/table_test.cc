// Each row of the merge table, and each of its traps.

#include <gtest/gtest.h>

#include "base/wire.h"
#include "meta/standings.h"
#include "tests/unit/merge/replica.h"

namespace strewfs {
namespace {

using Files = std::map<std::string, std::string>;

std::string copy_of(const std::string& stem, const std::string& end = "") {
  return stem + " (conflict laptop 2026-12-24 1830)" + end;
}

class Merge : public testing::Test {
 protected:
  // A name that ends in a slash is a directory.
  void start_with(const Files& files) {
    for (const auto& [path, bytes] : files) {
      path.ends_with('/') ? base.mkdir(path.substr(0, path.size() - 1)) : base.save(path, bytes);
    }
    ours = base.fork(1000);
    theirs = base;
  }

  Files merge() {
    MergeResult result = merge_replicas(base, ours, theirs, options);
    merged = std::move(result.merged);
    tree = std::move(result.tree);
    EXPECT_EQ(tree.find_flaw(), "");
    return tree.files();
  }

  void lose_stripes_that_are_not_in(const Replica& side) {
    std::set<StripeNumber> gone = base.stripes_in_use();
    for (const StripeNumber kept : side.stripes_in_use()) gone.erase(kept);
    options.has_stripe = [gone](StripeNumber stripe) { return !gone.contains(stripe); };
  }

  Conflict conflict_at(const std::string& path) const {
    return from_wire<Conflict>(tree.get(make_key(Table::kConflict, tree.id_of(path))).value());
  }
  std::uint32_t permissions_at(const std::string& path) const {
    return tree.inode_at(path).mode & ALLPERMS;
  }

  void set_rules(std::vector<DirectoryRule> rules) {
    policies = policies_with(std::move(rules));
    options.policies = &policies;
  }
  std::string policy_at(const std::string& path) const {
    return Standings(policies).policy_of(tree, tree.id_of(path)).name;
  }

  PolicySet policies;
  Replica base, ours, theirs, tree;
  MergeOptions options;
  Merged merged;
};

TEST_F(Merge, MakesOursACopyIfBothChangedTheBytes) {
  start_with({{"report.odt", "old"}});
  const InodeId id = ours.save("report.odt", "ours");
  theirs.save("report.odt", "theirs");
  const std::string copy = copy_of("report", ".odt");
  EXPECT_EQ(merge(), (Files{{"report.odt", "theirs"}, {copy, "ours"}}));
  EXPECT_EQ(merged.moved, (std::map<InodeId, InodeId>{{id, tree.id_of(copy)}}));
  EXPECT_EQ(merged.conflicts, std::vector{tree.id_of(copy)});
  EXPECT_GT(tree.id_of(copy), InodeId{std::uint64_t{1} << 32});
  EXPECT_NE(tree.inode_at(copy).birth, tree.inode_at("report.odt").birth);
  EXPECT_EQ(conflict_at(copy).name, copy);
  EXPECT_EQ(conflict_at(copy).original_name, "report.odt");
}

TEST_F(Merge, KeepsBothVersionsThatWereSavedByRename) {
  start_with({{"f", "old"}});
  for (Replica* side : {&ours, &theirs}) {
    side->save("tmp", side == &ours ? "ours" : "theirs");
    side->rename("tmp", "f");
  }
  EXPECT_EQ(merge(), (Files{{"f", "theirs"}, {copy_of("f"), "ours"}}));
}

TEST_F(Merge, LaysOurWritesOverTheirCompactedExtents) {
  start_with({{"f", "0123456789"}});
  ours.write(ours.id_of("f"), 2, "xy", /*compressed=*/true);
  ours.resize(ours.id_of("f"), 8);
  theirs.compact(theirs.id_of("f"));
  lose_stripes_that_are_not_in(theirs);
  EXPECT_EQ(merge(), (Files{{"f", "01xy4567"}}));
  EXPECT_TRUE(merged.moved.empty());
}

TEST_F(Merge, FillsTheirExtentsFromOursIfWeCompacted) {
  start_with({{"f", "0123456789"}});
  ours.compact(ours.id_of("f"));
  theirs.write(theirs.id_of("f"), 2, "xy");
  lose_stripes_that_are_not_in(ours);
  EXPECT_EQ(merge(), (Files{{"f", "01xy456789"}}));
  for (const StripeNumber stripe : tree.stripes_in_use()) EXPECT_TRUE(options.has_stripe(stripe));
}

TEST_F(Merge, NamesAFileWhoseOlderPartsAreGone) {
  start_with({{"f.odt", "0123"}});
  ours.write(ours.id_of("f.odt"), 2, "xy");
  theirs.save("f.odt", "theirs");
  lose_stripes_that_are_not_in(theirs);
  const std::string copy = "f (incomplete laptop 2026-12-24 1830).odt";
  EXPECT_EQ(merge(), (Files{{"f.odt", "theirs"}, {copy, std::string("\0\0xy", 4)}}));
  EXPECT_EQ(merged.incomplete, std::vector{tree.id_of(copy)});
  EXPECT_EQ(conflict_at(copy).kind, ConflictKind::kIncomplete);
}

TEST_F(Merge, KeepsWhatOneChangedAndTheOtherDeletedWithItsParents) {
  start_with({{"a/", ""}, {"a/b/", ""}, {"a/b/f", "old"}, {"a/b/g", "old"}, {"a/c/", ""}});
  ours.save("a/b/f", "new");
  ours.save("a/c/child", "added");
  theirs.remove_tree("a");
  const Files kept{
      {"a", "/"}, {"a/b", "/"}, {"a/b/f", "new"}, {"a/c", "/"}, {"a/c/child", "added"}};
  EXPECT_EQ(merge(), kept);
  std::swap(ours, theirs);
  EXPECT_EQ(merge(), kept);
}

TEST_F(Merge, KeepsWhatOneMovedAndTheOtherDeleted) {
  start_with({{"f", "old"}});
  ours.rename("f", "g");
  theirs.remove("f");
  EXPECT_EQ(merge(), (Files{{"g", "old"}}));
  std::swap(ours, theirs);
  EXPECT_EQ(merge(), (Files{{"g", "old"}}));
}

TEST_F(Merge, DeletesWhatTheOtherOnlyReadCompactedOrUnlinked) {
  base.save("f", "old");
  base.link("f", "g");
  start_with({});
  ours.remove("g");
  ours.compact(ours.id_of("f"));
  ours.amend(ours.id_of("f"), [](Inode& file) { ++file.accessed.seconds; });
  theirs.remove("f");
  theirs.remove("g");
  EXPECT_EQ(merge(), Files());
  std::swap(ours, theirs);
  EXPECT_EQ(merge(), Files());
  EXPECT_EQ(tree.counters().inodes, 1U);
}

TEST_F(Merge, BringsBackAChangeFromATreeThatARestoreReplaced) {
  start_with({{"d/", ""}, {"d/e/", ""}, {"d/e/f", "old"}});
  ours.cut_off("d");
  ours.mkdir("d");
  theirs.save("d/e/f", "new");
  EXPECT_EQ(merge(), (Files{{"d", "/"}, {"d/e", "/"}, {"d/e/f", "new"}, {copy_of("d"), "/"}}));
}

TEST_F(Merge, JoinsTwoDirectoriesOfOneName) {
  start_with({});
  for (Replica* side : {&ours, &theirs}) {
    const std::string who = side == &ours ? "ours" : "theirs";
    side->mkdir("d");
    side->mkdir("d/e");
    side->save("d/e/both", who);
    side->save("d/" + who, who);
  }
  ours.chmod("d", 0700);
  EXPECT_EQ(merge(), (Files{{"d", "/"},
                            {"d/e", "/"},
                            {"d/e/both", "theirs"},
                            {copy_of("d/e/both"), "ours"},
                            {"d/ours", "ours"},
                            {"d/theirs", "theirs"}}));
  EXPECT_EQ(merged.moved.at(ours.id_of("d")), theirs.id_of("d"));
  EXPECT_EQ(permissions_at("d"), 0700U);
}

TEST_F(Merge, JoinsNoDirectoriesOfOtherPoliciesOrOwners) {
  start_with({});
  for (const char* name : {"policy", "owner", "file"}) ours.mkdir(name);
  theirs.amend(theirs.mkdir("policy"), [](Inode& directory) { directory.policy = "/secret"; });
  theirs.amend(theirs.mkdir("owner"), [](Inode& directory) { directory.uid = 7; });
  theirs.save("file", "theirs");
  EXPECT_EQ(merge().size(), 6U);
  EXPECT_EQ(merged.conflicts.size(), 3U);
}

TEST_F(Merge, KeepsUnderItsRuleWhatItTakesFromTheRulesPath) {
  start_with({{"a/", ""}});
  set_rules({{"/", "aes"}, {"/a/secret", "shamir"}, {"/private", "shamir"}});
  ours.mkdir("a/secret");
  ours.mkdir("private");
  theirs.rename("a", "b");
  theirs.save("private", "a file");
  merge();
  EXPECT_EQ(tree.inode_at("b/secret").policy, "/a/secret");
  EXPECT_EQ(tree.inode_at(copy_of("private")).policy, "/private");
  EXPECT_EQ(tree.inode_at("private").policy, "");
}

TEST_F(Merge, LetsNoRenameCarryTheOtherSidesChildToAWeakerRule) {
  start_with({{"a/", ""}, {"a/deep/", ""}});
  set_rules({{"/", "aes"}, {"/b/deep/public", "plain"}, {"/b/file", "plain"}});
  ours.mkdir("a/deep/public");
  ours.save("a/deep/public/f", "secret");
  ours.save("a/file", "secret too");
  theirs.rename("a", "b");
  const std::string folder = copy_of("b/deep/public");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    ASSERT_EQ(merge(), (Files{{"b", "/"},
                              {"b/deep", "/"},
                              {folder, "/"},
                              {folder + "/f", "secret"},
                              {copy_of("b/file"), "secret too"}}));
    EXPECT_EQ(policy_at(folder + "/f"), "aes");
    EXPECT_EQ(policy_at(copy_of("b/file")), "aes");
    EXPECT_EQ(merged.conflicts.size(), 2U);
  }
}

TEST_F(Merge, JoinsNoDirectoryWithOneThatWasMadeUnderAWeakerRule) {
  start_with({{"a/", ""}});
  set_rules({{"/", "aes"}, {"/b/public", "plain"}});
  ours.mkdir("a/public");
  ours.save("a/public/f", "secret");
  theirs.rename("a", "b");
  theirs.mkdir("b/public");
  theirs.save("b/public/g", "for all");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    const Files files = merge();
    EXPECT_EQ(files.at(copy_of("b/public", "/f")), "secret");
    EXPECT_EQ(files.at("b/public/g"), "for all");
    EXPECT_EQ(policy_at("b/public/g"), "plain");
  }
}

TEST_F(Merge, LetsARenameCarryTheOtherSidesChildToAStrongerRule) {
  start_with({{"a/", ""}});
  set_rules({{"/", "aes"}, {"/b/safe", "shamir"}});
  ours.save("a/safe", "new");
  theirs.rename("a", "b");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"b", "/"}, {"b/safe", "new"}}));
  }
}

TEST_F(Merge, BringsADirectoryBackUnderItsRuleThoughItsParentHasMoved) {
  start_with({{"a/", ""}, {"a/secret/", ""}});
  set_rules({{"/", "plain"}, {"/a/secret", "aes"}});
  ours.save("a/secret/f", "new");
  theirs.remove("a/secret");
  theirs.rename("a", "b");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    ASSERT_EQ(merge().at("b/secret/f"), "new");
    EXPECT_EQ(policy_at("b/secret/f"), "aes");
  }
}

TEST_F(Merge, GoesByTheRulesThatOneSideHasRecorded) {
  const std::string key = make_key(Table::kSetting, kPoliciesSetting);
  set_rules({{"/", "aes"}});
  base.put(key, to_wire(policies));
  start_with({{"docs/", ""}, {"mail/", ""}});
  ours.rename("docs", "papers");
  ours.rename("mail", "public");
  theirs.put(key,
             to_wire(policies_with({{"/", "aes"}, {"/docs", "shamir"}, {"/public", "plain"}})));
  tree = merge_replicas(base, ours, theirs, options).tree;
  EXPECT_EQ(tree.files(), (Files{{"papers", "/"}, {copy_of("public"), "/"}}));
  EXPECT_EQ(tree.inode_at("papers").policy, "/docs");
}

TEST_F(Merge, MovesAndChangesAtOnce) {
  start_with({{"d/", ""}, {"f", "old"}});
  ours.rename("f", "d/g");
  ours.amend(ours.id_of("d/g"), [](Inode& file) { file.policy = "/secret"; });
  theirs.save("f", "new");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"d", "/"}, {"d/g", "new"}}));
    EXPECT_EQ(tree.inode_at("d/g").policy, "/secret");
  }
}

TEST_F(Merge, LetsTheirMoveStandAndBringsBackWhatOursReplaced) {
  start_with({{"f", "moved"}, {"victim", "replaced"}});
  ours.rename("f", "victim");
  ours.amend(ours.id_of("victim"), [](Inode& file) { file.policy = "/secret"; });
  theirs.rename("f", "g");
  EXPECT_EQ(merge(), (Files{{"g", "moved"}, {"victim", "replaced"}}));
  EXPECT_EQ(tree.inode_at("g").policy, "");
}

TEST_F(Merge, UndoesOurHalfOfACycle) {
  start_with({{"a/", ""}, {"b/", ""}, {"b/empty/", ""}});
  ours.rename("a", "b/empty");
  theirs.rename("b", "a/b");
  EXPECT_EQ(merge(), (Files{{"a", "/"}, {"a/b", "/"}, {"a/b/empty", "/"}}));
}

TEST_F(Merge, TakesAttributesByFieldAndPermissionsAsOne) {
  start_with({{"f", "old"}});
  const InodeId id = base.id_of("f");
  ours.set_xattr(id, "user.ours", "1");
  ours.set_xattr(id, "user.both", "ours");
  ours.set_xattr(id, "system.posix_acl_access", "acl");
  ours.amend(id, [](Inode& file) { file.modified = {5, 0}; });
  theirs.set_xattr(id, "user.both", "theirs");
  theirs.amend(id, [](Inode& file) { file.uid = 7; });
  merge();
  EXPECT_EQ(tree.xattr_names(id), (std::vector<std::string>{"user.both", "user.ours"}));
  EXPECT_EQ(tree.xattr(id, "user.both"), "theirs");
  EXPECT_EQ(tree.inode(id)->uid, 7U);
  EXPECT_EQ(tree.inode(id)->modified.seconds, 5);
}

TEST_F(Merge, OpensNoNewBytesWiderThanTheirWriterHadThem) {
  start_with({{"narrowed", "old"}, {"runnable", "old"}, {"widened", "old"}});
  for (const auto& [path, bytes] : base.files()) ours.save(path, "new");
  theirs.chmod("narrowed", 0600);
  theirs.chmod("runnable", 04755);
  theirs.chmod("widened", 0666);
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    merge();
    EXPECT_EQ(permissions_at("narrowed"), 0600U);
    EXPECT_EQ(permissions_at("runnable"), 0755U);
    EXPECT_EQ(permissions_at("widened"), 0644U);
  }
}

TEST_F(Merge, NeverSplitsADatabaseFromItsLog) {
  start_with({{"db.sqlite", "old"}, {"db.sqlite-wal", "old log"}});
  ours.save("db.sqlite-wal", "longer log");
  theirs.save("db.sqlite", "checkpointed");
  theirs.remove("db.sqlite-wal");
  const std::string copy = copy_of("db", ".sqlite");
  EXPECT_EQ(merge(),
            (Files{{"db.sqlite", "checkpointed"}, {copy, "old"}, {copy + "-wal", "longer log"}}));
  std::swap(ours, theirs);
  EXPECT_EQ(merge(),
            (Files{{"db.sqlite", "old"}, {"db.sqlite-wal", "longer log"}, {copy, "checkpointed"}}));
}

TEST_F(Merge, KeepsTheWholeDatabaseThatTheOtherDeleted) {
  start_with({{"db", "old"}, {"db-wal", "old log"}});
  ours.save("db-wal", "new log");
  theirs.remove("db");
  theirs.remove("db-wal");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"db", "old"}, {"db-wal", "new log"}}));
  }
}

TEST_F(Merge, BringsBackNoDatabaseWithoutItsLog) {
  start_with({{"db", "old"}, {"db-wal", "old log"}});
  ours.chmod("db", 0600);
  theirs.remove("db");
  theirs.remove("db-wal");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"db", "old"}, {"db-wal", "old log"}}));
  }
}

TEST_F(Merge, BringsBackNoLogOfAClosedDatabaseForItsAttributes) {
  start_with({{"db", "old"}, {"db-shm", "index"}, {"db-wal", "log"}});
  for (const auto& [path, bytes] : base.files()) {
    ours.chmod(path, 0600);
    ours.amend(ours.id_of(path), [](Inode& file) { ++file.modified.seconds; });
  }
  theirs.save("db", "checkpointed");
  theirs.remove("db-shm");
  theirs.remove("db-wal");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"db", "checkpointed"}}));
    EXPECT_EQ(permissions_at("db"), 0600U);
  }
}

TEST_F(Merge, BringsBackTheLogOfAReplacedDatabaseWithIt) {
  start_with({{"db", "old"}, {"db-wal", "log"}});
  for (const auto& [path, bytes] : base.files()) ours.chmod(path, 0600);
  theirs.remove("db");
  theirs.remove("db-wal");
  theirs.save("db", "another");
  const std::string copy = copy_of("db");
  EXPECT_EQ(merge(), (Files{{"db", "another"}, {copy, "old"}, {copy + "-wal", "log"}}));
  std::swap(ours, theirs);
  EXPECT_EQ(merge(), (Files{{"db", "old"}, {"db-wal", "log"}, {copy, "another"}}));
}

TEST_F(Merge, BringsBackADatabaseWholeThoughItsFirstLinkHasNoPath) {
  base.mkdir("d");
  base.save("d/first", "old");
  base.mkdir("e");
  base.link("d/first", "e/db");
  base.cut_off("d");
  start_with({{"e/db-wal", "log"}});
  ours.chmod("e/db", 0600);
  theirs.remove("e/db");
  theirs.remove("e/db-wal");
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    EXPECT_EQ(merge(), (Files{{"e", "/"}, {"e/db", "old"}, {"e/db-wal", "log"}}));
  }
}

TEST_F(Merge, KnowsWhereAnOpenFileLayThoughItsFirstLinkHasNoPath) {
  base.mkdir("d");
  const InodeId id = base.save("d/first", "old");
  base.mkdir("e");
  base.link("d/first", "e/second");
  base.cut_off("d");
  start_with({});
  options.in_use = {id};
  theirs.save("e/second", "new");
  merge();
  EXPECT_EQ(merged.unnamed.at(merged.number_of(id)).back().name, "second");
}

TEST_F(Merge, KeepsAllOfAnOpenDatabaseFromTheirChanges) {
  start_with({{"db", "old"}, {"db-wal", "old log"}});
  options.in_use = {base.id_of("db"), base.id_of("db-wal")};
  theirs.save("db-wal", "new log");
  EXPECT_EQ(merge(), theirs.files());
  EXPECT_EQ(merged.unnamed.size(), 2U);
}

TEST_F(Merge, KeepsAnOpenVersionWithNoName) {
  start_with({{"changed", "1"}, {"d/", ""}, {"d/deleted", "2"}, {"same", "3"}});
  const InodeId changed = base.id_of("changed");
  const InodeId deleted = base.id_of("d/deleted");
  options.in_use = {changed, deleted, base.id_of("same")};
  theirs.save("changed", "new");
  theirs.remove_tree("d");
  EXPECT_EQ(merge(), theirs.files());
  EXPECT_EQ(merged.moved.size(), 1U);
  EXPECT_EQ(tree.bytes_of(merged.moved.at(changed)), "1");
  EXPECT_EQ(tree.bytes_of(deleted), "2");
  EXPECT_EQ(merged.unnamed.at(deleted).front().name, "d");
  EXPECT_TRUE(merged.conflicts.empty());
}

TEST_F(Merge, TakesAnOpenFileOutOfATreeThatTheirRestoreReplaced) {
  start_with({{"d/", ""}, {"d/f", "old"}});
  const InodeId id = base.id_of("d/f");
  options.in_use = {id};
  theirs.cut_off("d");
  EXPECT_EQ(merge(), Files());
  EXPECT_EQ(merged.unnamed.at(merged.moved.at(id)).size(), 2U);
}

TEST_F(Merge, GivesACopyTheRuleThatTheirMoveHasKept) {
  start_with({{"secret/", ""}, {"secret/x", "old"}});
  ours.save("secret/x", "ours");
  theirs.rename("secret/x", "x");
  theirs.amend(theirs.save("x", "theirs"), [](Inode& file) { file.policy = "/secret"; });
  merge();
  EXPECT_EQ(tree.inode_at(copy_of("x")).policy, "/secret");
}

TEST_F(Merge, RevivesNoNamelessFileThatWasOnlyShrunk) {
  const InodeId id = base.save("f", "old");
  base.remove("f", /*is_open=*/true);
  start_with({});
  ours.shrink(id);
  theirs.erase(id);
  for (int turn = 0; turn < 2; ++turn, std::swap(ours, theirs)) {
    merge();
    EXPECT_FALSE(tree.inode(id));
  }
}

TEST_F(Merge, RenumbersOursIfBothDrewOneNumber) {
  ours = theirs = base;
  const InodeId id = ours.save("ours", "1");
  ASSERT_EQ(theirs.save("theirs", "2"), id);
  options.draw_number = [last = 500]() mutable { return ++last; };
  EXPECT_EQ(merge(), (Files{{"ours", "1"}, {"theirs", "2"}}));
  EXPECT_EQ(merged.moved, (std::map<InodeId, InodeId>{{id, InodeId{501}}}));
}

TEST_F(Merge, MakesNoSecondCopyWhenItIsRepeated) {
  start_with({{"db", "old"}, {"db-wal", "old"}, {"f", "old"}});
  for (const char* path : {"db-wal", "f", "new"}) ours.save(path, "ours");
  for (const char* path : {"db", "f", "new"}) theirs.save(path, "theirs");
  options.draw_number = [last = std::make_shared<int>(5000)] { return ++*last; };
  const Files once = merge();
  theirs = tree;
  EXPECT_EQ(merge(), once);
  EXPECT_TRUE(merged.changes.empty());
}

TEST_F(Merge, GoesOnInTheCopyThatAJoinMadeOfOurBase) {
  start_with({{"f", "old"}});
  const InodeId id = ours.save("f", "ours");
  theirs.save("f", "theirs");
  merge();
  base = ours;
  theirs = tree;
  ours.write(id, 4, " and more");
  EXPECT_EQ(merge(), (Files{{"f", "theirs"}, {copy_of("f"), "ours and more"}}));
  EXPECT_EQ(merged.moved.at(id), tree.id_of(copy_of("f")));
}

TEST_F(Merge, GoesByTimesAndExtentsWhereThereAreNoVersions) {
  const auto forget_ids = [](Replica& side, const std::string& path) {
    side.amend(side.id_of(path), [](Inode& file) { file.birth = file.version = UniqueId::kNone; });
  };
  for (const char* path : {"both", "moved"}) {
    base.save(path, "old");
    forget_ids(base, path);
  }
  start_with({});
  ours.rename("moved", "here");
  ours.save("both", "one");
  forget_ids(ours, "both");
  for (const char* path : {"both", "moved"}) {
    theirs.save(path, "two");
    forget_ids(theirs, path);
  }
  EXPECT_EQ(merge(), (Files{{"both", "two"}, {copy_of("both"), "one"}, {"here", "two"}}));
}

TEST_F(Merge, BringsBackADeepTreeWithoutRecursion) {
  constexpr int kDepth = 5000;
  base.mkdir("d");
  const InodeId file = base.save("d/f", "old");
  for (int level = 1; level < kDepth; ++level) {
    base.mkdir("top");
    base.rename("d", "top/d");
    base.rename("top", "d");
  }
  start_with({});
  ours.write(file, 0, "new");
  theirs = Replica();
  theirs.put(make_key(Table::kInode, InodeId::kRoot),
             base.get(make_key(Table::kInode, InodeId::kRoot)));
  EXPECT_EQ(merge_replicas(base, ours, theirs).tree.path_of(file), base.path_of(file));
}

TEST(PathOf, IsNothingBeneathACycleOfAnyLength) {
  for (int length = 1; length <= 5; ++length) {
    Replica tree;
    std::string path = "d";
    const InodeId top = tree.mkdir(path);
    InodeId last = top;
    for (int level = 1; level < length; ++level) last = tree.mkdir(path += "/d");
    tree.mkdir(path += "/tail");
    const InodeId file = tree.save(path + "/f", "");
    tree.put(make_key(Table::kEntry, InodeId::kRoot, "d"), std::nullopt);
    tree.put(make_key(Table::kEntry, last, "d"), to_wire(Entry{last, "d", top, 99, S_IFDIR}));
    EXPECT_EQ(tree.path_of(top), std::nullopt);
    EXPECT_EQ(tree.path_of(file), std::nullopt);
  }
}

TEST(ConflictName, IsCutAtACharacterAndLeavesRoomForACompanion) {
  std::string name = "x";
  while (name.size() < 250) name += "é";
  const ConflictLabel label{.machine = "a/b"};
  const std::string cut = conflict_name(name + ".odt", label, 2);
  EXPECT_LE((cut + "-journal").size(), 255U);
  EXPECT_TRUE(cut.ends_with("é (conflict a_b 1970-01-01 0000 2).odt")) << cut;
  EXPECT_EQ(conflict_name(".bashrc", label, 1), ".bashrc (conflict a_b 1970-01-01 0000)");
}

TEST_F(Merge, DeletesAFileThatAJoinHasBroughtBackUnderItsSecondNumber) {
  start_with({{"f", "old"}});
  ours.save("f", "new");
  theirs.remove("f", /*is_open=*/true);
  ASSERT_EQ(merge(), (Files{{"f", "new"}}));
  ASSERT_NE(tree.id_of("f"), ours.id_of("f"));

  base = ours;
  theirs = tree;
  ours.remove("f");
  EXPECT_EQ(merge(), Files());
}

TEST_F(Merge, SetsApartTheDatabaseOutOfWhichTheyHaveMovedALog) {
  start_with({{"db", "db"}, {"db-wal", "log"}, {"x", "x"}, {"x-wal", "x's log"}});
  ours.save("db", "ours");
  theirs.rename("x-wal", "db-wal");
  EXPECT_EQ(merge(), (Files{{"db", "db"},
                            {"db-wal", "x's log"},
                            {"x", "x"},
                            {copy_of("db"), "ours"},
                            {copy_of("db", "-wal"), "log"},
                            {copy_of("x"), "x"},
                            {copy_of("x", "-wal"), "x's log"}}));
}

}  // namespace
}  // namespace strewfs

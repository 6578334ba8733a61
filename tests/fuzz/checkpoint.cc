// The records of a checkpoint: loaded into a catalog, and read back from its tables.
#include <sys/stat.h>

#include "base/wire.h"
#include "config/policy.h"
#include "crypto/hash.h"
#include "log/segment.h"
#include "meta/catalog.h"
#include "tests/fuzz/target.h"

namespace strewfs::fuzz {
namespace {

constexpr Range kWholeFile{0, UINT64_MAX / 2};

void read_back(Catalog& catalog, const Record& record) {
  require(catalog.get(record.key) == record.value);
  const Table table = table_of(record.key);
  if (table == Table::kSetting) {
    from_wire<PolicySet>(record.content());
  } else if (table == Table::kStripe) {
    const StripeNumber number{key_number(record.key, 0)};
    catalog.stripe(number);
    catalog.extents_in(number);
  } else if (table >= Table::kInode && table <= Table::kXattr) {
    const InodeId id{key_number(record.key, 0)};
    catalog.inode(id);
    catalog.entries(id, 0, Catalog::kAll);
    catalog.entries_of(id);
    catalog.extents(id, kWholeFile);
    catalog.xattr_names(id);
  }
}

}  // namespace

void parse(std::string_view input) {
  Catalog catalog("", Key(Digest()), kMiB);
  while (!input.empty()) {
    const Record record = take_record(input);
    catalog.load(record);
    read_back(catalog, record);
  }
  catalog.counters();
  catalog.stripe_bytes();
  catalog.inodes_to_clear();
}

std::vector<std::string> seeds() {
  Catalog catalog("", Key(Digest()), kMiB);
  const InodeId root = catalog.add_inode({.mode = S_IFDIR | 0755, .links = 2});
  const InodeId file = catalog.add_inode({.mode = S_IFREG | 0644, .links = 1, .size_bytes = 300});
  catalog.put_entry({root, "file", file, catalog.next_position(), S_IFREG});
  catalog.put_stripe(StripeNumber{9}, {{.size_bytes = 500, .shares = {{MemberId{1}}}}, "default"});
  catalog.map({file, 0, 100, StripeNumber{9}, 0});
  catalog.map({file, 200, 100, StripeNumber{9}, 300});
  catalog.put_xattr(file, "user.name", "value");
  catalog.put_setting("policies", to_wire(PolicySet{{{.name = "default"}}, {{"/", "default"}}}));
  std::string records;
  for (const auto& [key, value] : catalog.take_changes()) append_record(records, key, value);
  return {records};
}

}  // namespace strewfs::fuzz

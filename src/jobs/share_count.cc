#include "jobs/share_count.h"

#include <map>

#include "jobs/condemned.h"
#include "jobs/walk.h"
#include "pool/backend_health.h"

namespace strewfs {

// A stripe that is condemned during the walk counts twice rather than not at all.
void count_shares(const CatalogStore& catalog, const Members& members) {
  struct Count {
    std::set<ObjectName> uncounted;
    std::uint64_t bytes = 0;
    std::vector<ObjectName> included;
  };
  std::map<Member*, Count> counts;
  for (const auto& member : members) {
    const SpaceAccount& account = member->health().space();
    if (account.has_capacity()) counts[member.get()].uncounted = account.uncounted_shares();
  }
  if (counts.empty()) return;

  const auto add = [&](const std::vector<CondemnedObject>& objects) {
    for (const CondemnedObject& object : objects) {
      const auto found = counts.find(find_member(members, object.member));
      if (found == counts.end()) continue;
      Count& count = found->second;
      count.bytes += object.size_bytes;
      if (count.uncounted.contains(object.name)) count.included.push_back(object.name);
    }
  };
  walk_stripes(catalog, [&](const ListedStripe& listed) { add(objects_of(listed.record.stripe)); });
  walk_table(catalog, Table::kCondemned,
             [&](const Record& record) { add(from_wire<Condemned>(record.content()).objects); });
  for (const auto& [member, count] : counts) {
    member->health().space().set_counted(count.bytes, count.included);
  }
}

}  // namespace strewfs

#include "pool/member.h"

#include <algorithm>
#include <map>

#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "pool/space_reserve.h"

namespace strewfs {
namespace {

std::uint64_t number_for(const std::string& name) {
  return std::hash<std::string>()(name) | (std::uint64_t{1} << 63);
}

}  // namespace

Member::Member(std::string name, std::shared_ptr<Backend> backend, Duration timeout,
               const Runtime& runtime, const Hosting& hosting)
    : runtime_(runtime),
      health_(std::make_shared<BackendHealth>(
          std::move(name), runtime.clock, hosting.storage.empty() ? 0 : number_for(hosting.storage),
          hosting.capacity_bytes)),
      calls_(std::make_shared<CallQueue>(std::move(backend), health_, timeout, runtime.clock)),
      threads_(runtime.make_executor("io-" + health_->name(), CallQueue::thread_count(),
                                     Shutdown::kAbandon)),
      provider_(number_for(hosting.provider.empty() ? health_->name() : hosting.provider)) {}

Member::~Member() = default;

const std::string& Member::name() const {
  return health_->name();
}

MemberId Member::id() const {
  return health_->id();
}

bool Member::online() const {
  return health_->online();
}

bool Member::takes_commits() const {
  return online() && !health_->writes().find_bar();
}

MemberReport Member::report() const {
  calls_->expire_silent();
  return health_->report();
}

void Member::set_online(MemberId id) {
  health_->set_online(id);
}

void Member::set_offline(const std::string& problem) {
  health_->set_offline(problem);
}

void Member::set_provider(const std::string& provider) {
  provider_ = number_for(provider);
}

void Member::probe_if_due(std::uint64_t share_bytes) {
  WriteBlock& writes = health_->writes();
  if (writes.is_probing()) calls_->expire_silent();  // no RequestGroup does that for a probe
  if (!online() || health_->is_leaving()) return;
  const std::optional<WriteBlock::Trial> trial = writes.begin_probe(share_bytes);
  if (!trial) return;
  try {
    const auto job = std::make_shared<Job>(runtime_.clock, IoClass::kUpload);
    job->is_probe = true;
    job->work = [trial = *trial, seed = runtime_.random.draw_key()](Backend& backend, Call& call) {
      probe_writes(backend, trial, seed, call);
    };
    job->on_end = [health = health_](const std::optional<Error>& error) {
      health->writes().end_probe(!error);
    };
    calls_->submit(job, *threads_);
  } catch (const std::bad_alloc&) {
    writes.end_probe(false);
  }
}

Members::List Members::list() const {
  List list = *current_.load();
  list.pop_back();
  return list;
}

void Members::assign(List list) {
  list.emplace_back();
  current_ = versions_.emplace_back(std::make_unique<const List>(std::move(list))).get();
}

void Members::push_back(std::shared_ptr<Member> member) {
  List longer = list();
  longer.push_back(std::move(member));
  assign(std::move(longer));
}

Member* find_member(const Members& members, MemberId id) {
  if (id == MemberId::kNone) return nullptr;
  Member* found = nullptr;
  for (const auto& member : members) {
    if (member->id() != id) continue;
    if (member->online()) return member.get();
    found = member.get();  // unless its contents have turned up in another's place
  }
  return found;
}

int losses_survived(const std::vector<std::uint64_t>& providers, int needed) {
  int spare = static_cast<int>(providers.size()) - needed;
  if (spare <= 0) return spare;
  std::map<std::uint64_t, int> held;
  for (const std::uint64_t provider : providers) ++held[provider];
  std::vector<int> counts;
  for (const auto& [provider, count] : held) counts.push_back(count);
  std::ranges::sort(counts, std::greater());
  int losses = 0;
  for (const int count : counts) {
    spare -= count;
    if (spare >= 0) ++losses;
  }
  return losses;
}

}  // namespace strewfs

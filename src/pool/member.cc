#include "pool/member.h"

#include "pool/backend_health.h"
#include "pool/call_queue.h"
#include "pool/space_reserve.h"

namespace strewfs {

Member::Member(std::string name, std::shared_ptr<Backend> backend, Duration timeout,
               const Runtime& runtime)
    : runtime_(runtime),
      health_(std::make_shared<BackendHealth>(std::move(name), runtime.clock)),
      calls_(std::make_shared<CallQueue>(std::move(backend), health_, timeout, runtime.clock)),
      threads_(runtime.make_executor("io-" + health_->name(), CallQueue::thread_count(),
                                     Shutdown::kAbandon)) {}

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

void Member::set_space(Space space) {
  health_->set_space(space);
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

}  // namespace strewfs

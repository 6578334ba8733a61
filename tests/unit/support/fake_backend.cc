#include "tests/unit/support/fake_backend.h"

#include <algorithm>

namespace strewfs {

void FakeBackend::receive(const Request& request, Call& call) {
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  thawed_.wait(lock, [&] { return !frozen_; });
  const Hook hook = hook_;
  const Duration delay = delay_;
  const std::optional<Fault> fault = fault_;
  lock.unlock();

  if (delay > Duration::zero()) clock_.sleep_for(delay);
  if (hook) hook(request, call);
  if (fault) fail(*fault, "injected fault");
}

const std::string& FakeBackend::find(const ObjectName& name) const {
  const auto found = objects_.find(name);
  if (found == objects_.end()) fail(Fault::kNotFound, "{} does not exist", name);
  return found->second;
}

std::uint64_t FakeBackend::sum_sizes() const {
  std::uint64_t sum = 0;
  for (const auto& [name, bytes] : objects_) sum += bytes.size();
  return sum;
}

void FakeBackend::put(const ObjectName& name, ByteView bytes, Call& call) {
  try {
    receive({Verb::kPut, name, {0, bytes.size()}}, call);
  } catch (const Error&) {
    const std::scoped_lock lock(mutex_);
    if (remains_ == Remains::kTorn) objects_[name] = as_text(bytes.first(bytes.size() / 2));
    if (remains_ == Remains::kWhole) objects_[name] = as_text(bytes);
    throw;
  }
  const std::scoped_lock lock(mutex_);
  if (capacity_bytes_ && sum_sizes() + bytes.size() > *capacity_bytes_) {
    fail(Fault::kFull, "no space left");
  }
  objects_[name] = as_text(bytes);
}

void FakeBackend::get(const ObjectName& name, std::uint64_t offset, MutableByteView out,
                      Call& call) {
  receive({Verb::kGet, name, {offset, out.size()}}, call);
  const std::scoped_lock lock(mutex_);
  const ByteView bytes = as_bytes(find(name));
  if (offset + out.size() > bytes.size()) fail(Fault::kCorrupt, "{} ends too soon", name);
  copy_bytes(bytes.subspan(offset, out.size()), out);
}

std::string FakeBackend::get_all(const ObjectName& name, std::size_t max_bytes, Call& call) {
  receive({Verb::kGet, name, {}}, call);
  const std::scoped_lock lock(mutex_);
  if (find(name).size() > max_bytes) fail(Fault::kCorrupt, "{} is too large", name);
  return find(name);
}

std::vector<ObjectInfo> FakeBackend::list(const std::string& folder, Call& call) {
  receive({Verb::kList, folder, {}}, call);
  const std::scoped_lock lock(mutex_);
  const std::string prefix = folder + "/";
  std::vector<ObjectInfo> found;
  for (auto at = objects_.lower_bound(prefix); at != objects_.end(); ++at) {
    const auto& [name, bytes] = *at;
    if (!name.starts_with(prefix)) break;
    if (name.find('/', prefix.size()) == std::string::npos) found.push_back({name, bytes.size()});
  }
  return found;
}

void FakeBackend::remove(const ObjectName& name, Call& call) {
  receive({Verb::kRemove, name, {}}, call);
  const std::scoped_lock lock(mutex_);
  objects_.erase(name);
}

void FakeBackend::create(Call& call) {
  receive({Verb::kCreate, {}, {}}, call);
}

std::optional<Space> FakeBackend::space(Call& call) {
  receive({Verb::kSpace, {}, {}}, call);
  const std::scoped_lock lock(mutex_);
  if (!capacity_bytes_) return std::nullopt;
  return Space{*capacity_bytes_, *capacity_bytes_ - std::min(*capacity_bytes_, sum_sizes())};
}

void FakeBackend::fail_with(std::optional<Fault> fault) {
  const std::scoped_lock lock(mutex_);
  fault_ = fault;
}

void FakeBackend::set_remains(Remains remains) {
  const std::scoped_lock lock(mutex_);
  remains_ = remains;
}

void FakeBackend::set_hook(Hook hook) {
  const std::scoped_lock lock(mutex_);
  hook_ = std::move(hook);
}

void FakeBackend::set_delay(Duration delay) {
  const std::scoped_lock lock(mutex_);
  delay_ = delay;
}

void FakeBackend::set_capacity(std::uint64_t capacity_bytes) {
  const std::scoped_lock lock(mutex_);
  capacity_bytes_ = capacity_bytes;
}

void FakeBackend::freeze() {
  const std::scoped_lock lock(mutex_);
  frozen_ = true;
}

void FakeBackend::thaw() {
  const std::scoped_lock lock(mutex_);
  frozen_ = false;
  thawed_.notify_all();
}

FakeBackend::Objects FakeBackend::objects() const {
  const std::scoped_lock lock(mutex_);
  return objects_;
}

void FakeBackend::tamper(const std::function<void(Objects&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(objects_);
}

std::uint64_t FakeBackend::used_bytes() const {
  const std::scoped_lock lock(mutex_);
  return sum_sizes();
}

std::vector<FakeBackend::Request> FakeBackend::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

std::vector<FakeBackend::Request> FakeBackend::requests(Verb verb) const {
  std::vector<Request> found = requests();
  std::erase_if(found, [&](const Request& request) { return request.verb != verb; });
  return found;
}

void FakeBackend::forget_requests() {
  const std::scoped_lock lock(mutex_);
  requests_.clear();
}

}  // namespace strewfs

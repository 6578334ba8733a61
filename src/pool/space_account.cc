#include "pool/space_account.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "pool/member.h"

namespace strewfs {
namespace {

// Other users of a disk move its figure a little all the time.
constexpr std::uint64_t kLeastGrowthBytes = kMiB;

Space less_by(Space space, std::uint64_t size_bytes) {
  space.free_bytes -= std::min(space.free_bytes, size_bytes);
  return space;
}

}  // namespace

SpaceAccount::Claim::Claim(SpaceAccount& account, std::uint64_t size_bytes)
    : account_(account), size_bytes_(size_bytes) {
  account_.claimed_bytes_ += size_bytes_;
}

SpaceAccount::Claim::~Claim() {
  account_.claimed_bytes_ -= size_bytes_;
}

SpaceAccount::Put::Put(SpaceAccount& account, const ObjectName& name, std::uint64_t size_bytes)
    : account_(account), name_(name), size_bytes_(size_bytes) {
  const Lock lock(account_.mutex_);
  if (const std::optional<std::uint64_t> capacity_bytes = account_.capacity_bytes_) {
    const auto earlier = account_.objects_.find(name);
    const std::uint64_t used_bytes = account_.counted_bytes_ + account_.object_bytes_ -
                                     (earlier != account_.objects_.end() ? earlier->second : 0);
    if (used_bytes + account_.putting_bytes_ + size_bytes > *capacity_bytes) {
      fail(Fault::kFull, "it has reached its capacity of {}", format_size(*capacity_bytes));
    }
  }
  account_.putting_bytes_ += size_bytes;
}

// After a failure the object may be there all the same, until it is removed or a listing lacks it.
SpaceAccount::Put::~Put() {
  const Lock lock(account_.mutex_);
  account_.putting_bytes_ -= size_bytes_;
  if (is_stored_) account_.put_bytes_ += size_bytes_;
  if (account_.has_capacity()) account_.set_size(name_, size_bytes_);
}

SpaceFigures SpaceAccount::figures() const {
  const Lock lock(mutex_);
  SpaceFigures figures{.storage = storage_,
                       .said = said_,
                       .put_since_bytes = put_bytes_ - answered_at_,
                       .claimed_bytes = claimed_bytes_};
  if (capacity_bytes_) {
    figures.allowed = less_by({*capacity_bytes_, *capacity_bytes_}, counted_bytes_ + object_bytes_);
  }
  return figures;
}

std::optional<Space> SpaceAccount::space() const {
  const SpaceFigures now = figures();
  if (!now.said) return now.allowed;
  const Space said = less_by(*now.said, now.put_since_bytes);
  return now.allowed && now.allowed->free_bytes < said.free_bytes ? now.allowed : said;
}

std::uint64_t SpaceAccount::note_question(Instant now) {
  last_asked_ = now;
  const Lock lock(mutex_);
  return put_bytes_;
}

// A put that ends between question and answer may count twice, but none is missed.
bool SpaceAccount::note_answer(const std::optional<Space>& space, std::uint64_t question) {
  const Lock lock(mutex_);
  if (!space || question < answered_at_) return false;
  const bool has_grown =
      said_ &&
      space->free_bytes >= less_by(*said_, question - answered_at_).free_bytes + kLeastGrowthBytes;
  said_ = space;
  answered_at_ = question;
  return has_grown;
}

bool SpaceAccount::lacks_listing_of(const std::string& folder) const {
  const Lock lock(mutex_);
  return has_capacity() && !listed_folders_.contains(folder);
}

void SpaceAccount::note_listed(const std::string& folder, const std::vector<ObjectInfo>& objects) {
  const std::string prefix = folder + '/';
  if (!has_capacity() || prefix.starts_with(kShareFolder)) return;
  const Lock lock(mutex_);
  listed_folders_.insert(folder);
  for (auto known = objects_.lower_bound(prefix);
       known != objects_.end() && known->first.starts_with(prefix);) {
    object_bytes_ -= known->second;
    known = objects_.erase(known);
  }
  for (const ObjectInfo& object : objects) set_size(object.name, object.size_bytes);
}

void SpaceAccount::note_removed(const ObjectName& name) {
  const Lock lock(mutex_);
  if (const auto known = objects_.extract(name)) object_bytes_ -= known.mapped();
}

std::set<ObjectName> SpaceAccount::uncounted_shares() const {
  const Lock lock(mutex_);
  std::set<ObjectName> names;
  for (const auto& [name, size_bytes] : objects_) {
    if (name.starts_with(kShareFolder)) names.insert(name);
  }
  return names;
}

void SpaceAccount::set_counted(std::uint64_t share_bytes, const std::vector<ObjectName>& included) {
  const Lock lock(mutex_);
  counted_bytes_ = share_bytes;
  for (const ObjectName& name : included) {
    if (const auto known = objects_.extract(name)) object_bytes_ -= known.mapped();
  }
}

void SpaceAccount::set_size(const ObjectName& name, std::uint64_t size_bytes) {
  std::uint64_t& known_bytes = objects_[name];
  object_bytes_ += size_bytes - known_bytes;
  known_bytes = size_bytes;
}

}  // namespace strewfs

#include "volume/past.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "backends/object_name.h"
#include "backends/versions.h"
#include "base/log.h"
#include "keys/commit_signer.h"
#include "keys/marker.h"
#include "log/segment.h"
#include "pool/member.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

using Versions = std::vector<ObjectVersion>;

// What is remembered of so many objects takes a few MiB. Forgetting costs only requests.
constexpr std::size_t kMostObjectsRemembered = 8192;
constexpr std::size_t kMostVersionsTried = 8;

// The last version of each object up to `moment`, unless that is its deletion.
std::vector<ObjectInfo> standing_at(Timestamp moment, const Versions& versions) {
  std::map<std::string_view, const ObjectVersion*> last;
  for (const ObjectVersion& version : versions) {
    if (version.time <= moment) last[version.name] = &version;
  }
  std::vector<ObjectInfo> objects;
  for (const auto& [name, version] : last) {
    if (!version->is_deletion) objects.push_back({version->name, version->size_bytes});
  }
  return objects;
}

// The first version of each object.
std::vector<ObjectInfo> ever_stored(const Versions& versions) {
  Versions contents;
  std::ranges::remove_copy_if(versions.rbegin(), versions.rend(), std::back_inserter(contents),
                              &ObjectVersion::is_deletion);
  return standing_at({INT64_MAX}, contents);
}

[[noreturn]] void refuse_change() {
  fail(Fault::kFailed, "the past cannot be changed");
}

}  // namespace

class Past::View final : public Backend {
 public:
  View(std::shared_ptr<Past> past, std::string name, std::shared_ptr<Backend> present)
      : past_(std::move(past)),
        name_(std::move(name)),
        present_(std::move(present)),
        store_(present_->versions()),
        has_versions_(store_ != nullptr) {}

  void put(const ObjectName& /*name*/, ByteView /*bytes*/, Call& /*call*/) override {
    refuse_change();
  }
  void remove(const ObjectName& /*name*/, Call& /*call*/) override { refuse_change(); }
  void create(Call& /*call*/) override { refuse_change(); }
  bool is_remote() const override { return present_->is_remote(); }

  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override {
    const std::optional<ObjectVersion> version = pick(name, call);
    version ? store_->get_version(*version, offset, out, call)
            : present_->get(name, offset, out, call);
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override {
    const std::optional<ObjectVersion> version = pick(name, call);
    return version ? store_->get_whole_version(*version, max_bytes, call)
                   : present_->get_all(name, max_bytes, call);
  }

  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override {
    if (folder == kLogFolder) return list_commits(call);
    std::optional<Versions> versions = list_versions(folder + "/", call);
    if (!versions) return present_->list(folder, call);
    std::erase_if(*versions,
                  [&](const auto& version) { return folder_of(version.name) != folder; });
    // A provider whose clock is wrong must not drop out for lack of a marker.
    if (folder == kMarkerFolder) {
      std::vector<ObjectInfo> markers = standing_at(past_->moment(), *versions);
      if (!markers.empty()) return markers;
    }
    return ever_stored(*versions);
  }

 private:
  // Nothing if the backend has no versions to give.
  std::optional<Versions> list_versions(const std::string& prefix, Call& call) {
    if (!has_versions_) return std::nullopt;
    try {
      return store_->list_versions(prefix, call);
    } catch (const Error& error) {
      if (error.fault() != Fault::kFailed) throw;
      if (has_versions_.exchange(false)) {
        log::warning("backend {} is read as it is now, since {}", name_, error.what());
      }
      return std::nullopt;
    }
  }

  // Once the head is chosen, no other commit may look like its successor or its rival.
  std::vector<ObjectInfo> list_commits(Call& call) {
    if (const std::optional<CommitId> head = past_->head()) return {{.name = head->name()}};
    const std::optional<Versions> versions = list_versions(std::string(kLogFolder) + "/", call);
    return versions ? standing_at(past_->moment(), *versions) : std::vector<ObjectInfo>();
  }

  // Nothing stands for the object as it is now. Throws kNotFound.
  std::optional<ObjectVersion> pick(const ObjectName& name, Call& call) {
    const std::optional<CommitId> commit = CommitId::from_name(name);
    const std::optional<CommitId> head = past_->head();
    const bool goes_by_time = commit && folder_of(name) == kLogFolder && !head;
    if (commit && folder_of(name) == kLogFolder && head && *commit > *head) report_missing(name);
    std::optional<Versions> versions = goes_by_time ? std::nullopt : recall(name);
    if (!versions) {
      versions = list_versions(name, call);
      if (!versions && goes_by_time) report_missing(name);
      if (!versions) return std::nullopt;
      narrow_down(*versions, name, goes_by_time, call);
      if (!goes_by_time) remember(name, *versions);
    }
    if (versions->empty()) report_missing(name);
    return versions->at(versions->size() > 1 ? past_->choice_among(name, versions->size()) : 0);
  }

  // Leaves the versions of `name` that may be read: one at most, unless it is a share.
  void narrow_down(Versions& versions, const ObjectName& name, bool goes_by_time, Call& call) {
    std::erase_if(versions, [&](const ObjectVersion& version) { return version.name != name; });
    if (goes_by_time && standing_at(past_->moment(), versions).empty()) versions.clear();
    std::erase_if(versions, [&](const ObjectVersion& version) {
      return version.is_deletion || (goes_by_time && version.time > past_->moment());
    });
    versions.resize(std::min(versions.size(), kMostVersionsTried));
    if (name.starts_with(kShareFolder) || versions.size() < 2) return;
    const ObjectVersion chosen =
        *std::find_if(versions.begin(), versions.end() - 1, [&](const ObjectVersion& version) {
          try {
            return past_->is_authentic(
                name, store_->get_whole_version(version, 2 * kMaxSegmentBytes, call));
          } catch (const Error& error) {
            if (error.fault() == Fault::kUnavailable || error.fault() == Fault::kDenied) throw;
            return false;
          }
        });
    versions = {chosen};
  }

  std::optional<Versions> recall(const ObjectName& name) {
    const Lock lock(mutex_);
    const auto found = known_.find(name);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  void remember(const ObjectName& name, const Versions& versions) {
    const Lock lock(mutex_);
    if (known_.size() == kMostObjectsRemembered) known_.clear();
    known_[name] = versions;
  }

  [[noreturn]] static void report_missing(const ObjectName& name) {
    fail(Fault::kNotFound, "no version of {} is kept", name);
  }

  const std::shared_ptr<Past> past_;
  const std::string name_;
  const std::shared_ptr<Backend> present_;
  VersionStore* const store_;  // of `present_`; may be null
  std::atomic<bool> has_versions_;
  Mutex mutex_;
  std::map<ObjectName, Versions> known_ GUARDED_BY(mutex_);
};

std::shared_ptr<Backend> Past::wrap(std::string name, std::shared_ptr<Backend> present) {
  return std::make_shared<View>(shared_from_this(), std::move(name), std::move(present));
}

void Past::set_keys(const VolumeKeys& keys) {
  const Lock lock(mutex_);
  keys_ = std::make_shared<const VolumeKeys>(keys);
}

void Past::settle(CommitId head) {
  const Lock lock(mutex_);
  head_ = head;
}

bool Past::choose_version(const ObjectName& share, std::size_t skipped) {
  const Lock lock(mutex_);
  const auto found = choices_.find(share);
  if (found == choices_.end() || skipped >= found->second.count) return false;
  found->second.skipped = skipped;
  return true;
}

std::optional<CommitId> Past::head() const {
  const Lock lock(mutex_);
  return head_;
}

// Markers are read before there is a key, so it has to do that one is well formed.
bool Past::is_authentic(const ObjectName& name, std::string_view bytes) const {
  if (folder_of(name) == kMarkerFolder) {
    if (!decode_newer_marker(bytes)) decode_marker(bytes);  // throws if it is not
    return true;
  }
  Lock lock(mutex_);
  const std::shared_ptr<const VolumeKeys> keys = keys_;
  lock.unlock();
  if (!keys) return true;
  const CommitSigner signer(*keys);
  return signer.accepts(name, bytes) && keys->ring->open(name, signer.envelope_of(name, bytes));
}

std::size_t Past::choice_among(const ObjectName& share, std::size_t count) {
  const Lock lock(mutex_);
  if (choices_.size() == kMostObjectsRemembered && !choices_.contains(share)) choices_.clear();
  Choice& choice = choices_[share];
  choice.count = std::max(choice.count, count);
  return std::min(choice.skipped, count - 1);
}

}  // namespace strewfs

#include "daemon/pin_keeper.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "config/paths.h"
#include "jobs/pins/eviction.h"

namespace strewfs {
namespace {

// A round that took long is followed by a rest this many times as long, up to a limit.
constexpr int kRoundRestFactor = 20;
constexpr Duration kLongestRoundRest = std::chrono::minutes(5);
constexpr Duration kEvictionPause = std::chrono::seconds(2);
constexpr Duration kFirstFetchPause = std::chrono::seconds(1);
constexpr Duration kLongestFetchPause = std::chrono::minutes(1);
// A command fetches again what has been moved into its tree meanwhile, so many times.
constexpr int kMostFetchesOfAPin = 8;
constexpr int kMostSurveysOfAPin = 4;
// The buffers of a fetch come on top of the budget, and are kept to this part of it.
constexpr std::uint64_t kFetchMemoryPart = 8;

bool have_same_places(std::vector<Pin> left, std::vector<Pin> right) {
  for (Pin& pin : left) pin.size_bytes = 0;
  for (Pin& pin : right) pin.size_bytes = 0;
  return left == right;
}

}  // namespace

PinKeeper::PinKeeper(OpenVolume& open, Vfs& vfs, PinnedBytes& pinned, Role role)
    : open_(open),
      clock_(open.runtime.clock),
      vfs_(vfs),
      pinned_(pinned),
      role_(role),
      directory_(open.state.path() + "/pins"),
      key_(open.volume.keys().local.derive("strewfs pins")),
      gate_(clock_),
      manifest_(directory_ + "/manifest", key_, open.runtime.random) {
  pinned_.locate(directory_, key_);
  if (role_ == Role::kReport) {
    load_list();
    return;
  }
  try_to_own();
  vfs_.reader().read_first_from(pinned_);
  vfs_.set_pack_listener(this);
}

PinKeeper::~PinKeeper() {
  vfs_.set_pack_listener(nullptr);
}

bool PinKeeper::wants(const CatalogView& catalog, InodeId file) {
  if (pinned_.use() != PinnedBytes::Use::kKeep) return false;
  const Lock lock(mutex_);
  return coverage_.of(catalog, file) != PinCoverage::Verdict::kOutside;
}

void PinKeeper::take(const Extent& extent, ByteView stored) noexcept {
  pinned_.offer(extent.stripe, extent.stripe_offset, stored);
}

bool PinKeeper::try_to_own() {
  if (lock_) return true;
  if (access(directory_.c_str(), F_OK) != 0) return false;
  Descriptor lock(open((directory_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (lock && flock(lock.get(), LOCK_EX | LOCK_NB) == 0) lock_ = std::move(lock);
  load_list();
  using Use = PinnedBytes::Use;
  const PinStatus found = status();
  const bool is_empty = found.list.pins.empty() && found.problem.empty();
  pinned_.set_use(is_empty ? Use::kNone : lock_ ? Use::kKeep : Use::kRead);
  return static_cast<bool>(lock_);
}

void PinKeeper::own() {
  if (role_ != Role::kMount) {
    fail(Fault::kUsage,
         "a snapshot cannot be pinned; copy what you need of it with `strewfs export`");
  }
  make_directories(directory_);
  if (!try_to_own()) {
    fail(Fault::kFailed,
         "another mount of this volume keeps the pins in {}; give the path on that one, or unmount "
         "it",
         directory_);
  }
}

void PinKeeper::load_list() {
  PinList list;
  std::string failure;
  try {
    list = PinList::load(directory_ + "/list", key_);
  } catch (const Error& error) {
    failure = fmt::format("the pins are not known, since {}; pin them again", error.what());
    if (lock_) {
      for (const auto& [stripe, size_bytes] : pinned_.list()) spared_.insert(stripe);
    }
  }
  const Lock lock(mutex_);
  list_ = std::move(list);
  coverage_ = PinCoverage(list_.pins);
  list_failure_ = std::move(failure);
}

void PinKeeper::save_list(const PinList& list) {
  list.save(directory_ + "/list", key_, open_.runtime.random);
}

std::vector<Pin> PinKeeper::followed_pins() const {
  const std::vector<Pin> pins = status().list.pins;
  return follow_pins(*open_.catalog.view(), pins, clock_.calendar());
}

// For a command. If the list cannot be saved, nothing has changed.
void PinKeeper::set_pins(std::vector<Pin> pins) {
  PinList list = status().list;
  list.pins = std::move(pins);
  save_list(list);
  pinned_.set_use(list.pins.empty() ? PinnedBytes::Use::kNone : PinnedBytes::Use::kKeep);
  next_round_ = next_fetch_ = Instant::min();
  const Lock lock(mutex_);
  list_ = std::move(list);
  coverage_ = PinCoverage(list_.pins);
  surveyed_at_.reset();
  list_failure_.clear();
}

void PinKeeper::make_round(const Progress& progress) {
  const Instant start = clock_.now();
  const std::uint64_t changes = open_.catalog.change_count();
  std::vector<Pin> pins = followed_pins();
  manifest_.begin();
  PinSurvey survey = survey_pins(open_.catalog, pins, clock_, progress,
                                 std::bind_front(&PinManifest::add, &manifest_));
  for (std::size_t i = 0; i < pins.size(); ++i) pins[i].size_bytes = survey.pin_bytes[i];
  needs_ = std::move(survey.stripes);
  bool have_moved = false;
  {
    const Lock lock(mutex_);
    have_moved = !have_same_places(list_.pins, pins);
    coverage_ = PinCoverage(pins);
    list_.pins = std::move(pins);
    list_.size_bytes = survey.size_bytes;
  }
  replan(progress);
  if (plan_.missing_bytes > 0) manifest_.carry_over(open_.catalog, pinned_, progress);
  pinned_.sync();
  manifest_.finish();
  evict(progress);
  if (have_moved) save_list(status().list);
  next_round_ =
      clock_.now() + std::min(kRoundRestFactor * (clock_.now() - start), kLongestRoundRest);
  const Lock lock(mutex_);
  surveyed_at_ = changes;
}

void PinKeeper::replan(const Progress& progress) {
  plan_ = plan_fetch(open_.catalog, pinned_, status().list.pins, needs_, met_, progress);
  const Lock lock(mutex_);
  list_.missing_bytes = plan_.missing_bytes;
  if (plan_.missing_bytes == 0) fetch_failure_.clear();
}

void PinKeeper::evict(const Progress& progress) {
  bool is_done = true;
  try {
    is_done = evict_unpinned(open_.catalog, pinned_, status().list.pins, needs_, spared_, met_,
                             clock_.calendar(), progress);
  } catch (const Error& error) {
    log::debug("{}", error.what());
    is_done = false;
  }
  next_eviction_ = is_done ? Instant::max() : clock_.now() + kEvictionPause;
  replan(progress);
}

std::optional<Error> PinKeeper::fetch(const std::vector<Pin>& pins, const FetchPlan& plan,
                                      const Progress& progress) {
  const auto count_down = [this](std::uint64_t size_bytes) {
    const Lock lock(mutex_);
    list_.missing_bytes -= std::min(list_.missing_bytes, size_bytes);
  };
  const FetchOptions options{open_.runtime, open_.config.memory_bytes / kFetchMemoryPart,
                             count_down};
  return fetch_pinned(vfs_, pinned_, pins, plan, options, progress);
}

void PinKeeper::fetch_if_due(const std::function<bool()>& may_fetch, const Progress& progress) {
  const std::size_t online = open_.volume.replicas().online().size();
  if (std::exchange(online_at_fetch_, online) < online) next_fetch_ = Instant::min();
  if (plan_.stripes.empty() || clock_.now() < next_fetch_ || !may_fetch()) return;
  const auto failure = fetch(status().list.pins, plan_, [&](const std::string& text) {
    progress(text);
    if (!may_fetch()) fail(Fault::kFailed, "the mount is paused");
  });
  replan(progress);
  if (!failure || plan_.stripes.empty() || !may_fetch()) {
    fetch_pause_ = {};
    return;
  }
  fetch_pause_ = std::clamp(2 * fetch_pause_, kFirstFetchPause, kLongestFetchPause);
  next_fetch_ = clock_.now() + fetch_pause_;
  const Lock lock(mutex_);
  if (fetch_failure_.empty()) log::warning("pinned data is missing: {}", failure->what());
  fetch_failure_ = fmt::format("pinned data cannot be fetched: {}", failure->what());
}

void PinKeeper::tend(const std::function<bool()>& may_fetch) {
  if (role_ != Role::kMount) return;
  gate_.run_in_background([&](const Progress& progress) {
    if (!try_to_own() || open_.catalog.stand_in()) return;
    pinned_.sync();
    if (const std::set<StripeNumber> damaged = pinned_.take_damaged(); !damaged.empty()) {
      for (const StripeNumber stripe : damaged) met_.erase(stripe);
      const Lock lock(mutex_);
      surveyed_at_.reset();
    }
    const bool is_current = status().is_current;
    if (!is_current && clock_.now() >= next_round_) make_round(progress);
    if (is_current && clock_.now() >= next_eviction_) evict(progress);
    fetch_if_due(may_fetch, progress);
  });
}

// Bytes that a job or a commit moves during a survey escape it, so a plan that finds nothing
// missing is believed only if nothing has changed meanwhile, or once several agree.
FetchPlan PinKeeper::plan_for(const std::vector<Pin>& pins, const Progress& progress) {
  StripeNeeds met = met_;
  for (int surveys = 1;; ++surveys) {
    const std::uint64_t changes = open_.catalog.change_count();
    const PinSurvey survey = survey_pins(open_.catalog, pins, clock_, progress);
    FetchPlan plan = plan_fetch(open_.catalog, pinned_, pins, survey.stripes, met, progress);
    if (plan.missing_bytes > 0 || open_.catalog.change_count() == changes ||
        surveys == kMostSurveysOfAPin)
      return plan;
  }
}

// What the other pins still lack has been promised room too.
void PinKeeper::require_room(const std::string& path, const std::vector<Pin>& pins,
                             const Progress& progress) {
  const std::uint64_t needed_bytes = plan_for(pins, progress).disk_bytes;
  const std::uint64_t room_bytes = pinned_.room_bytes();
  if (needed_bytes <= room_bytes) return;
  fail(Fault::kFull,
       "{} does not fit on this machine: the pins would need {} more, and the disk of {} has {} to "
       "spare; pin less, free some space, or move state_dir",
       printable(path), format_size(needed_bytes), directory_, format_size(room_bytes));
}

std::uint64_t PinKeeper::pin(const std::string& path, const Progress& progress) {
  std::uint64_t size_bytes = 0;
  gate_.run_command(progress, [&](const Progress& report) {
    const std::optional<Pin> pin = pin_at(*open_.catalog.view(), path);
    if (!pin) fail(Fault::kFailed, "the volume has no {}", printable(path));
    own();
    for (const StripeNumber stripe : pinned_.take_damaged()) met_.erase(stripe);
    if (!status().list.pins.empty()) make_round(report);
    std::vector<Pin> pins = followed_pins();
    std::erase_if(pins, [&](const Pin& other) { return other.path == path; });
    pins.push_back(*pin);
    if (plan_for({*pin}, report).missing_bytes > 0) require_room(path, pins, report);
    set_pins(std::move(pins));
    make_round(report);
    FetchPlan plan = plan_for({*pin}, report);
    for (int fetches = 1; plan.missing_bytes > 0; ++fetches) {
      const std::optional<Error> failure = fetch({*pin}, plan, report);
      const std::uint64_t missing_before = plan.missing_bytes;
      plan = plan_for({*pin}, report);
      const bool is_stuck = failure && plan.missing_bytes >= missing_before;
      if (plan.missing_bytes == 0 || (!is_stuck && fetches < kMostFetchesOfAPin)) continue;
      replan(report);
      fail(failure ? failure->fault() : Fault::kFailed,
           "{} is pinned, but {} of it is not here yet: {}; the mount goes on trying",
           printable(path), format_size(plan.missing_bytes),
           failure ? failure->what() : "files keep arriving in it");
    }
    pinned_.sync();
    replan(report);
    const PinList list = status().list;
    save_list(list);
    const auto found = std::ranges::find(list.pins, pin->inode, &Pin::inode);
    if (found != list.pins.end()) size_bytes = found->size_bytes;
  });
  return size_bytes;
}

std::size_t PinKeeper::unpin(const std::string& path, const Progress& progress) {
  std::size_t count = 0;
  gate_.run_command(progress, [&](const Progress& report) {
    own();
    std::vector<Pin> pins = followed_pins();
    count = std::erase_if(pins, [&](const Pin& pin) { return lies_in(pin.path, path); });
    for (const Pin& pin : pins) {
      if (count > 0 || !lies_in(path, pin.path)) continue;
      fail(Fault::kFailed, "{} lies in the pinned folder {}; unpin that, and pin what is to stay",
           printable(path), printable(pin.path));
    }
    set_pins(std::move(pins));
    spared_.clear();
    make_round(report);
    save_list(status().list);
  });
  return count;
}

PinStatus PinKeeper::status() const {
  const std::uint64_t changes = open_.catalog.change_count();
  const Lock lock(mutex_);
  // With no pins, no change matters once the last one's bytes are freed.
  return {.list = list_,
          .is_current = surveyed_at_ == changes || (surveyed_at_ && list_.pins.empty()),
          .problem = list_failure_.empty() ? fetch_failure_ : list_failure_};
}

void PinKeeper::close() {
  if (!lock_) return;
  try {
    pinned_.sync();
    PinList list = status().list;
    if (list.pins.empty() || open_.catalog.stand_in()) return;
    list.pins = followed_pins();
    save_list(list);
  } catch (const Error& error) {
    log::warning("the pins are checked again at the next mount: {}", error.what());
  }
}

}  // namespace strewfs

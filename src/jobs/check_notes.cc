#include "jobs/check_notes.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxOwnEpochs = 256;
constexpr std::size_t kMaxCheckNotesBytes = 64 * kKiB;

}  // namespace

CheckNotes::CheckNotes(std::string path, const VolumeId& volume)
    : path_(std::move(path)), contents_{.volume = volume} {
  load();
}

void CheckNotes::load() {
  try {
    auto stored = from_wire<Contents>(read_file(path_, kMaxCheckNotesBytes));
    if (stored.volume == contents_.volume) contents_ = std::move(stored);
  } catch (const Error&) {
    // There are none at first.
  }
}

void CheckNotes::change(const std::function<void(Contents&)>& edit) {
  const Lock lock(mutex_);
  if (is_saved_) load();  // another process may have added to them
  edit(contents_);
  try {
    make_directories(path_.substr(0, path_.rfind('/')));
    replace_file(path_, as_bytes(to_wire(contents_)));
    is_saved_ = true;
  } catch (const Error& error) {
    if (is_saved_) log::warning("cannot note what has been checked: {}", error.what());
    is_saved_ = false;
  }
}

std::int64_t CheckNotes::last_full_scrub() const {
  const Lock lock(mutex_);
  return contents_.last_full_scrub;
}

void CheckNotes::note_full_scrub(Timestamp time) {
  change([&](Contents& contents) { contents.last_full_scrub = time.seconds; });
}

std::vector<CheckNotes::Suspect> CheckNotes::suspects() const {
  const Lock lock(mutex_);
  return contents_.suspects;
}

void CheckNotes::suspect(MemberId member) {
  change([&](Contents& contents) {
    const auto known = std::ranges::find(contents.suspects, member, &Suspect::member);
    if (known == contents.suspects.end()) {
      contents.suspects.push_back({member, 1});
    } else {
      ++known->times;
    }
  });
}

void CheckNotes::acquit(const Suspect& checked) {
  change([&](Contents& contents) { std::erase(contents.suspects, checked); });
}

bool CheckNotes::is_own(Epoch epoch) const {
  const Lock lock(mutex_);
  return epoch < contents_.settled_below || std::ranges::count(contents_.own_epochs, epoch) > 0;
}

void CheckNotes::note_own(Epoch epoch) {
  if (is_own(epoch)) return;
  change([&](Contents& contents) {
    std::vector<Epoch>& epochs = contents.own_epochs;
    if (std::ranges::count(epochs, epoch) == 0) epochs.push_back(epoch);
    if (epochs.size() <= kMaxOwnEpochs) return;
    epochs.erase(epochs.begin());
    contents.settled_below = epochs.front();
  });
}

}  // namespace strewfs

#include "maintenance/damage.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"

namespace strewfs {
namespace {

// Past this, a backend is ruined as a whole, and that calls for `strewfs repair` anyway.
constexpr std::size_t kMaxFindings = 65536;
constexpr std::size_t kMaxNotesBytes = 32 * kMaxFindings;

}  // namespace

Damage::Damage(std::string path) : path_(std::move(path)) {
  try {
    for (const Finding& finding :
         from_wire<std::vector<Finding>>(read_file(path_, kMaxNotesBytes))) {
      findings_.emplace(finding.stripe, finding);
    }
  } catch (const Error&) {
    // There is none, mostly.
  }
}

void Damage::save() {
  const std::scoped_lock lock(mutex_);
  if (saved_version_ == version_) return;
  saved_version_ = version_;
  std::vector<Finding> all;
  for (const auto& [stripe, finding] : findings_) all.push_back(finding);
  try {
    make_directories(path_.substr(0, path_.rfind('/')));
    replace_file(path_, as_bytes(to_wire(all)));
  } catch (const Error& error) {
    log::warning("cannot note which stripes are damaged: {}", error.what());
  }
}

void Damage::note_read(const StripeId& stripe, int share) {
  const std::scoped_lock lock(mutex_);
  if (findings_.size() >= kMaxFindings) return;
  Finding& finding = findings_.try_emplace(stripe, Finding{.stripe = stripe}).first->second;
  const Finding before = finding;
  finding.bad_shares |= std::uint64_t{1} << share;
  finding.met_by_read = !finding.lost;
  if (finding != before) ++version_;
}

void Damage::note_check(const Finding& finding) {
  const std::scoped_lock lock(mutex_);
  const auto known = findings_.find(finding.stripe);
  if (known != findings_.end() && known->second == finding) return;
  version_ += findings_.erase(finding.stripe);
  if (finding.bad_shares == 0 || findings_.size() >= kMaxFindings) return;
  findings_.emplace(finding.stripe, finding);
  ++version_;
}

Damage::Findings Damage::findings() const {
  const std::scoped_lock lock(mutex_);
  return findings_;
}

std::uint64_t Damage::version() const {
  const std::scoped_lock lock(mutex_);
  return version_;
}

}  // namespace strewfs

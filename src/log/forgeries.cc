#include "log/forgeries.h"

#include "log/segment.h"
#include "pool/numbered_names.h"
#include "pool/survey.h"

namespace strewfs {
namespace {

enum class Verdict : bool { kNotForged, kForged };

Verdict judge(const CommitSigner& signer, const Keyring& ring, const ObjectName& name,
              std::string_view object) {
  if (signer.accepts(name, object)) return Verdict::kNotForged;
  const bool decrypts =
      ring.open(name, object) || ring.open(name, signer.envelope_of(name, object));
  return decrypts ? Verdict::kForged : Verdict::kNotForged;
}

}  // namespace

std::vector<ForgedCommit> find_forged_commits(Replicas& replicas) {
  if (!replicas.signer().is_signed()) return {};
  std::vector<ForgedCommit> forged;
  for (const auto& [name, holders] : replicas.list(kLogFolder).holders) {
    if (!CommitId::from_name(name)) continue;
    const auto asked = survey<Verdict>(
        replicas.runtime().clock, holders,
        [signer = replicas.signer(), ring = replicas.keys().ring, name = name](Backend& backend,
                                                                               Call& call) {
          return judge(signer, *ring, name, backend.get_all(name, 2 * kMaxSegmentBytes, call));
        });
    for (const auto& [holder, verdict] : asked.answers) {
      if (verdict == Verdict::kForged) forged.push_back({name, holder});
    }
  }
  return forged;
}

}  // namespace strewfs

#include "coding/gf/linear_code.h"

#include <algorithm>
#include <bitset>
#include <memory>
#include <unordered_map>

#include "base/error.h"
#include "base/mutex.h"
#include "coding/gf/transform.h"

namespace strewfs {
namespace {

using SymbolSet = std::bitset<LinearCode::kMaxSymbols>;

// All that decides a transform.
struct Derivation {
  LinearCode::Generator generator;
  EngineKind engine;
  SymbolSet known;
  SymbolSet wanted;

  bool operator==(const Derivation&) const = default;
};

struct HashDerivation {
  std::size_t operator()(const Derivation& derivation) const {
    const std::hash<SymbolSet> hash;
    return hash(derivation.known) * 31 + hash(derivation.wanted);
  }
};

Matrix generator_rows(LinearCode::Generator generator, const SymbolSet& symbols, int dimension) {
  Matrix rows(static_cast<int>(symbols.count()), dimension);
  int row = 0;
  for (int symbol = 0; symbol < LinearCode::kMaxSymbols; ++symbol) {
    if (!symbols[symbol]) continue;
    for (int column = 0; column < dimension; ++column) {
      rows.at(row, column) = generator(symbol, column, dimension);
    }
    ++row;
  }
  return rows;
}

Matrix solve(const Derivation& derivation) {
  const auto dimension = static_cast<int>(derivation.known.count());
  const std::optional<Matrix> inverse =
      generator_rows(derivation.generator, derivation.known, dimension).inverse();
  if (!inverse) abort_on_bug(__FILE__, __LINE__);
  return generator_rows(derivation.generator, derivation.wanted, dimension) * *inverse;
}

// Remembers a pure function, so no caller can tell that it is shared.
class TransformCache {
 public:
  std::shared_ptr<const Transform> get(const Derivation& derivation) {
    Lock lock(mutex_);
    const auto found = transforms_.find(derivation);
    if (found != transforms_.end()) return found->second;

    lock.unlock();
    const Matrix matrix = solve(derivation);
    std::shared_ptr<const Transform> transform = make_transform(matrix, derivation.engine);
    lock.lock();

    const std::size_t weight = matrix.entries().size() + kWeightOfAnEntry;
    if (weight_ + weight > kMaxWeight) {
      transforms_.clear();
      weight_ = 0;
    }
    if (transforms_.emplace(derivation, transform).second) weight_ += weight;
    return transform;
  }

 private:
  // In coefficients, which take up to 32 bytes each: 2 MiB in all.
  static constexpr std::size_t kMaxWeight = 64 * kKiB;
  static constexpr std::size_t kWeightOfAnEntry = 8;

  Mutex mutex_;
  std::unordered_map<Derivation, std::shared_ptr<const Transform>, HashDerivation> transforms_
      GUARDED_BY(mutex_);
  std::size_t weight_ GUARDED_BY(mutex_) = 0;
};

TransformCache& transform_cache() {
  static auto* const cache = new TransformCache;  // never destroyed: threads may outlive main
  return *cache;
}

// The `window` of the first `limit` symbols that are present, which are entered in `numbers`.
template <typename View>
std::vector<View> gather(Symbols<View> symbols, Range window, int limit, SymbolSet& numbers) {
  std::vector<View> views;
  views.reserve(symbols.views.size());
  for (int i = 0; i < std::ssize(symbols.views) && std::ssize(views) < limit; ++i) {
    const View view = symbols.views[i];
    if (view.empty()) continue;
    require(window.end() <= view.size());
    numbers.set(symbols.first + i);
    views.push_back(view.subspan(window.offset, window.size));
  }
  return views;
}

}  // namespace

void LinearCode::derive(Symbols<ByteView> known, Symbols<MutableByteView> wanted,
                        Range window) const {
  if (std::ranges::all_of(wanted.views, &MutableByteView::empty)) return;
  Derivation derivation{generator_, engine_};
  const auto outputs = gather(wanted, window, kMaxSymbols, derivation.wanted);
  const auto inputs = gather(known, window, dimension_, derivation.known);
  if (std::ssize(inputs) < dimension_) {
    fail(Fault::kCorrupt, "too few shares: {} are needed, and {} are at hand", dimension_,
         inputs.size());
  }
  transform_cache().get(derivation)->apply(inputs, outputs);
}

}  // namespace strewfs

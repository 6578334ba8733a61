#pragma once

#include <memory>
#include <span>

#include "base/bytes.h"
#include "coding/gf/engine_kind.h"
#include "coding/gf/matrix.h"

namespace strewfs {

// A matrix that an engine has made ready for bulk data. Immutable, and so thread-safe.
class Transform {
 public:
  virtual ~Transform() = default;

  // At every byte position, outputs = matrix x inputs: one input a column, one output a row. All
  // have one size, which like their alignment can be any. No output may overlap another view.
  virtual void apply(std::span<const ByteView> inputs,
                     std::span<const MutableByteView> outputs) const = 0;
};

std::unique_ptr<Transform> make_transform(const Matrix& matrix, EngineKind engine);

// False for ISA-L in a build without it.
bool is_built_in(EngineKind engine);

// Adds `from` to `to`, which has the same size.
void xor_into(ByteView from, MutableByteView to);

}  // namespace strewfs

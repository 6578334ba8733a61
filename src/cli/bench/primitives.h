#pragma once

#include <string>
#include <vector>

#include "base/buffer.h"
#include "cli/bench/timing.h"
#include "coding/gf/engine_kind.h"
#include "coding/schemes/coding.h"

namespace strewfs::bench {

// One call into a library, bare, for each cell or row of an object.
struct Step {
  std::string name;
  Job job;
};

// The steps that no implementation of a scheme can do without. Their times add up to its limit.
struct Recipe {
  std::vector<Step> encode;
  std::vector<Step> decode;
};

class Primitives {
 public:
  // `coding` is a scheme as published. The object must be whole rows.
  Primitives(const Coding& coding, EngineKind engine, std::size_t object_bytes);

  // Its jobs use this object.
  Recipe recipe() const;

 private:
  // Calls `work(in, out)` on `cells_a_row` cells of each row.
  template <typename Work>
  Step each_cell(std::string name, int cells_a_row, const Work& work) const;
  Step stream_cipher(CipherKind cipher) const;
  Step multiply(int outputs, int inputs) const;
  MutableByteView cell(const Buffer& buffer, std::size_t row, int index, int cells_a_row) const;

  Coding coding_;
  EngineKind engine_;
  std::size_t row_count_;
  Buffer in_;
  Buffer out_;
};

}  // namespace strewfs::bench

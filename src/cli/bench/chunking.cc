// CDStore's client: content-defined chunks, each dispersed with CAONT-RS.
#include <algorithm>
#include <array>

#include "base/buffer.h"
#include "cli/bench/experiments.h"
#include "cli/bench/subject.h"
#include "cli/bench/timing.h"
#include "coding/schemes/row_codec.h"
#include "crypto/hash.h"
#include "crypto/stream_cipher.h"
#include "pack/chunker.h"

namespace strewfs::bench {
namespace {

constexpr Coding kPapersCoding{SchemeKind::kCaontRs, CipherKind::kAes256Ctr, 3, 1, 2};
constexpr int kChunkingRounds = 8;

void for_each_chunk(const Chunker& chunker, ByteView bytes, const auto& work) {
  while (!bytes.empty()) {
    const std::size_t size = chunker.first_chunk(bytes).value_or(bytes.size());
    work(bytes.first(size));
    bytes = bytes.subspan(size);
  }
}

std::vector<Table::Value> measure(std::size_t mean_bytes, const Effort& effort) {
  const auto random = make_fresh_random();
  const Buffer object(effort.object_bytes);
  random->fill(object.view());
  const Key key = random->draw_key();
  const Chunker chunker(key, mean_bytes);
  std::vector<ByteView> chunks;
  for_each_chunk(chunker, object.view(), [&](ByteView chunk) { chunks.push_back(chunk); });

  const Buffer out(2 * chunker.max_bytes());
  RowCodec codec(kPapersCoding, {key, key}, EngineKind::kIsal);
  const auto disperse = [&](ByteView chunk) {
    const std::size_t cell_bytes = cell_size_for(kPapersCoding, chunk.size());
    std::array<MutableByteView, 4> cells;
    for (std::size_t i = 0; i < cells.size(); ++i)
      cells[i] = out.view().subspan(i * cell_bytes, cell_bytes);
    codec.encode(0, chunk, *random, cells);
  };
  const auto bare_primitives = [&](ByteView chunk) {
    StreamCipher(StreamCipher::Algorithm::kAesCtr, sha256(chunk))
        .apply(chunk, out.view().first(chunk.size()));
    sha256(out.view().first(chunk.size()));
  };

  const std::vector<double> seconds =
      race({[&] { for_each_chunk(chunker, object.view(), [](ByteView) {}); },
            [&] { for_each_chunk(chunker, object.view(), disperse); },
            [&] { std::ranges::for_each(chunks, bare_primitives); }},
           effort.rounds * kChunkingRounds);
  const double megabytes = static_cast<double>(object.size()) / 1e6;
  return {static_cast<int>(mean_bytes), megabytes / seconds[0], megabytes / seconds[1],
          megabytes / seconds[2], seconds[2] / seconds[1]};
}

}  // namespace

Table chunking(const Effort& effort) {
  return {.title = "Chunking and CAONT-RS at n=4, k=3, against two hashes and a cipher: MB/s",
          .columns = {"chunk_size", "chunking", "speed", "limit", "ratio"},
          .rows = {measure(8 * kKiB, effort), measure(256 * kKiB, effort)}};
}

}  // namespace strewfs::bench

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/policy.h"
#include "meta/catalog_store.h"
#include "pack/chunker.h"
#include "pack/compression.h"
#include "stripe/write/uploader.h"

namespace strewfs {

class Packer;

// Where a policy that dedups or compresses keeps fresh writes until there are enough to cut into
// chunks. To the catalog it is a stripe like any other, so reads, overwrites and truncation need
// not know of it, and the sizes and order of the writes do not show in the chunks. It is never
// stored: emptying it points its extents at the chunks.
class ChunkBuffer {
 public:
  ChunkBuffer(Policy policy, Packer& packer, CatalogStore& catalog, Uploader& uploader,
              const Key& dedup_key);

  // The caller maps the extent before the next call.
  Extent append(InodeId file, std::uint64_t offset, ByteView bytes);
  // The file's last chunk need not wait for more bytes.
  void note_closed(InodeId file);
  // Empties it.
  void flush();
  // Null unless that is its number.
  const PendingStripe* find(StripeNumber number) const;

 private:
  // Bytes that follow each other in one file.
  struct BufferedSpan {
    InodeId file{};
    std::uint64_t offset = 0;
    ByteView bytes;
  };

  Extent keep(const BufferedSpan& span);
  void refine(std::uint64_t room_wanted);
  std::vector<BufferedSpan> gather(const Buffer& buffer);
  BufferedSpan store_chunks(BufferedSpan span, bool may_grow);
  std::optional<std::size_t> first_chunk(const BufferedSpan& span) const;
  Extent store(ByteView chunk);
  Extent store_new(ByteView chunk);

  const Policy policy_;
  Packer& packer_;
  CatalogStore& catalog_;
  Uploader& uploader_;
  Key fingerprint_key_;
  std::optional<Chunker> chunker_;
  std::optional<Compressor> compressor_;

  StripeNumber number_{};
  std::shared_ptr<PendingStripe> bytes_;
  std::vector<InodeId> growing_;  // the files last written to, the latest last
};

}  // namespace strewfs

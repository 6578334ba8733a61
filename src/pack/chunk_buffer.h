#pragma once

#include <map>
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
//
// A commit empties it too, and so stores the start of a chunk that is still being written. That
// *stub* is also remembered. When the file goes on, the chunk is cut from the stub's first byte and
// takes its place, so commits do not show in the chunks either.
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
  StripeNumber number() const { return number_; }
  // Null while it is empty.
  const std::shared_ptr<PendingStripe>& bytes() const { return bytes_; }

 private:
  // Bytes that follow each other in one file.
  struct BufferedSpan {
    InodeId file{};
    std::uint64_t offset = 0;
    ByteView bytes;
    std::size_t stub_bytes = 0;  // at its start, which are stored already

    BufferedSpan after(std::size_t count) const {
      return {file, offset + count, bytes.subspan(count)};
    }
  };
  struct Stub {
    std::uint64_t offset = 0;
    Bytes bytes;
    std::vector<Extent> extents;  // while the file has these there, it has those bytes
  };

  Extent keep(const BufferedSpan& span);
  void refine(std::uint64_t room_wanted);
  std::vector<BufferedSpan> gather(const Buffer& buffer);
  BufferedSpan begin_span(const Extent& first, MutableByteView room);
  void give_way(std::vector<BufferedSpan>& unfinished);
  void store_as_stub(const BufferedSpan& span);
  void trim_stubs();
  std::vector<Extent> extents_of(InodeId file, Range range) const;
  void store_and_map(const BufferedSpan& chunk);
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
  std::map<InodeId, Stub> stubs_;
};

}  // namespace strewfs

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "config/policy.h"
#include "meta/catalog_store.h"
#include "pack/chunk_buffer.h"
#include "stripe/write/uploader.h"

// Packing decides where in a stripe a write goes, and says so in extents. Writes are appended and
// never read first, so many small files share a stripe and a large one spans several. A policy that
// dedups or compresses passes them through a ChunkBuffer first.
//
// A stripe is *open* while it takes writes, *sealed* once the Uploader has it, and *listed* once it
// is stored and the catalog has its record. Until then it is *unlisted*: extents name it by its
// number already, and reads find its bytes here.
namespace strewfs {

// A stripe that extents refer to, but the catalog does not list yet.
struct UnlistedStripe {
  StripeNumber number{};
  std::string policy;
  std::shared_ptr<PendingStripe> pending;
};

// An unlisted stripe with a hold on its bytes, which so outlast its being stored.
struct UnstoredStripe : UnlistedStripe {
  std::shared_ptr<const Buffer> bytes;
};

// Puts written bytes into stripes, of which each policy has one open, and keeps the stripes until
// the catalog lists them. Not thread-safe. Whatever fills or empties a chunk buffer, lists a stripe
// or looks one up runs inside its caller's transaction.
class Packer {
 public:
  Packer(CatalogStore& catalog, Uploader& uploader, Random& random, const Key& dedup_key);

  // Takes over stripes that are sealed already.
  void adopt(std::vector<UnlistedStripe> unlisted);

  // Blocks until `size_bytes` more may be appended. Call it with no lock held.
  Admission admit(const Policy& policy, std::uint64_t size_bytes);
  // Returns the extents that would make `bytes` part of the file; the caller maps them before it
  // lets go of the lock or appends again.
  std::vector<Extent> append(const Policy& policy, InodeId file, std::uint64_t offset,
                             ByteView bytes);

  StripeNumber draw_number() { return StripeNumber{next_number_++}; }
  // Appends a chunk or a compressed block in one piece. Returns where, as an extent of no file.
  Extent append_whole(const Policy& policy, ByteView bytes);

  // Bytes in a chunk buffer have no lasting place: call this before sharing or keeping their
  // extents.
  void flush_chunk_buffer(const Policy& policy);
  // A program has finished writing to the file.
  void note_closed(InodeId file);
  // Empties the chunk buffers and seals the open stripes, so that a policy may change under its
  // name.
  void start_afresh();
  // Seals the open stripes. Returns every unlisted stripe that an extent refers to, and discards
  // the others.
  std::vector<UnlistedStripe> seal_all();
  // Moves a stripe that is stored by now into the catalog, unless it is there already.
  void list(const UnlistedStripe& stripe);
  // Seals the open stripes, and lists those that are stored. Returns the others, with their bytes.
  std::vector<UnstoredStripe> list_stored();
  // For a caller that maps its extents only once they are stored: it takes stripes out of the
  // packer, and lists or discards them itself.
  void seal_open();
  std::vector<UnlistedStripe> take_sealed();
  void discard_all();

  // Null if the stripe is listed. A chunk buffer counts as an unlisted stripe.
  const PendingStripe* unlisted(StripeNumber number) const;
  // Whether the stripe was written as `policy` would write it today.
  bool conforms(StripeNumber number, const Policy& policy);

 private:
  // Writes that follow each other in one file, with no other write between.
  struct WriteSpan {
    InodeId file{};
    Range range;
  };
  struct Tail {
    UnlistedStripe* open = nullptr;
    WriteSpan span;
  };

  ChunkBuffer& chunk_buffer_for(const Policy& policy);
  UnlistedStripe& open_stripe(const Policy& policy, std::uint64_t at_least_bytes = 0);
  void seal(Tail& tail);

  CatalogStore& catalog_;
  Uploader& uploader_;
  Key dedup_key_;
  std::uint64_t next_number_;
  std::map<StripeNumber, UnlistedStripe> unlisted_;
  std::map<std::string, Tail> tails_;                 // by policy
  std::map<std::string, ChunkBuffer> chunk_buffers_;  // by policy, for those that dedup or compress
};

}  // namespace strewfs

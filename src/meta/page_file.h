#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/disk.h"
#include "base/error.h"
#include "crypto/gcm.h"

namespace strewfs {

// A local file of encrypted pages, which shows nothing but its size. Each page lies in a *slot* of
// the file. Its *seal* says which, and holds its nonce and tag, so a page that is damaged, stale or
// moved never reads.
//
// The seals are in memory. A *checkpoint* stores them in a second file, and no slot that it names
// is written until the next one is stored. So after a crash the pages are those of the last
// checkpoint. A page that the disk refuses waits in memory. Not thread-safe.
class PageFile {
 public:
  static constexpr std::size_t kPageSize = 4096;

  struct Seal {
    Nonce nonce{};
    Tag tag{};  // zeros for a page that was never written, and so has no slot
    std::uint32_t slot = 0;

    bool is_written() const { return tag != Tag{}; }
    static void fields(auto& self, auto& wire) { wire(self.nonce, self.tag, self.slot); }
  };

  // It is stored with no lock held, while pages go on changing.
  struct Checkpoint {
    std::shared_ptr<DiskFile> pages;
    Key key;
    std::string note;
    std::vector<Seal> seals;

    // Unless it `is_durable`, a power cut may leave no checkpoint at all.
    void store(Disk& disk, const std::string& pages_path, bool is_durable) const;
  };

  static std::string seals_path(const std::string& pages_path) { return pages_path + ".seals"; }
  // What that file holds.
  static std::string encode_seals(const Key& key, const std::string& note,
                                  const std::vector<Seal>& seals);

  // Starts from the checkpoint of the file at `path` if that is whole, and else empty. With an
  // empty `path` the file is temporary.
  PageFile(Disk& disk, const std::string& path, const Key& key, std::uint64_t max_waiting_bytes);

  // What that checkpoint was given; empty if there was none.
  const std::string& note() const { return note_; }
  std::uint64_t page_count() const { return seals_.size(); }

  void read(std::uint64_t page, MutableByteView out);
  // Throws only if too many pages wait.
  void write(std::uint64_t page, ByteView bytes);
  void truncate(std::uint64_t page_count);
  // Throws unless the disk takes every page that waits.
  void write_waiting();

  // One at a time. Call the second once the first one's result is stored.
  Checkpoint begin_checkpoint(const std::string& note);
  void end_checkpoint();

 private:
  void take_over(Disk& disk, const std::string& path);
  void decrypt(std::uint64_t page, MutableByteView bytes);
  void put(std::uint64_t page, ByteView bytes);
  std::uint32_t take_slot();
  bool is_kept(std::uint32_t slot) const { return slot < kept_.size() && kept_[slot]; }
  void keep(std::vector<bool>& slots) const;
  void find_free_slots();

  std::shared_ptr<DiskFile> file_;
  Key key_;
  Gcm gcm_;
  // Nonces count up from a random start.
  std::uint32_t nonce_high_;
  std::uint64_t nonce_low_;
  std::vector<Seal> seals_;
  std::string note_;

  std::uint32_t slot_count_ = 0;
  std::vector<std::uint32_t> free_slots_;  // the lowest last
  std::vector<bool> kept_;                 // the slots of any checkpoint that may be on the disk
  std::vector<bool> newest_;               // those of the one that was begun last

  const std::uint64_t max_waiting_bytes_;
  std::map<std::uint64_t, Bytes> waiting_;
};

}  // namespace strewfs

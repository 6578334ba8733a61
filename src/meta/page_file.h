#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "crypto/gcm.h"

namespace strewfs {

// A local file of encrypted pages, which shows nothing but its size. Each page's nonce and tag are
// held in memory and appended at `close`, so a page that is damaged, stale or moved never reads,
// and a file that was not closed is worthless.
class PageFile {
 public:
  static constexpr std::size_t kPageSize = 4096;

  // Keeps the pages at `path` if all are as `close` left them, and else empties the file. With an
  // empty `path` the file is temporary.
  PageFile(const std::string& path, const Key& key);

  // What `close` was given; empty if the file was emptied.
  const std::string& note() const { return note_; }
  std::uint64_t page_count() const { return seals_.size(); }

  void read(std::uint64_t page, MutableByteView out);
  void write(std::uint64_t page, ByteView bytes);
  void truncate(std::uint64_t page_count);
  void close(const std::string& note);

 private:
  struct Seal {
    Nonce nonce{};
    Tag tag{};

    static void fields(auto& self, auto& wire) { wire(self.nonce, self.tag); }
  };

  void take_over();
  void decrypt(std::uint64_t page, MutableByteView bytes);

  Descriptor file_;
  Key key_;
  Gcm gcm_;
  // Nonces count up from a random start.
  std::uint32_t nonce_high_;
  std::uint64_t nonce_low_;
  std::vector<Seal> seals_;
  std::string note_;
};

}  // namespace strewfs

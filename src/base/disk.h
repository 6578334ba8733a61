#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/file.h"

// The local disk, as the journal and the catalog use it. It is a door like a backend: the
// simulation replaces it with one that tears, reorders, fills and fails its writes.
//
// A power cut may keep any of the sectors that were written since a file's last `sync`, and any of
// the names that were made or removed since their directory's. Every call is thread-safe, and
// throws Error: kFull if the disk has no room.
namespace strewfs {

class DiskFile {
 public:
  virtual ~DiskFile() = default;

  virtual std::uint64_t size_bytes() = 0;
  // Returns less than was asked only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, MutableByteView out) = 0;
  // After an error, any part of the bytes may have been written.
  virtual void write(std::uint64_t offset, ByteView bytes) = 0;
  virtual void truncate(std::uint64_t size_bytes) = 0;
  // Sets room aside for the file to grow to this size, if the filesystem can. The size stays.
  virtual void reserve(std::uint64_t size_bytes) = 0;
  // Starts what `sync` would wait for.
  virtual void start_sync() = 0;
  // After an error, what was written before it may be lost even if a later call succeeds.
  virtual void sync() = 0;
};

class Disk {
 public:
  enum class Mode : std::uint8_t { kRead, kUpdate, kUpdateOrCreate, kCreateEmpty };

  virtual ~Disk() = default;

  virtual std::unique_ptr<DiskFile> open(const std::string& path, Mode mode) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // A file that is not there is no failure.
  virtual void remove(const std::string& path) = 0;
  virtual void sync_directory(const std::string& path) = 0;
  virtual std::uint64_t free_bytes(const std::string& path) = 0;
};

Disk& local_disk();
// `name` is for messages.
std::unique_ptr<DiskFile> make_disk_file(Descriptor file, std::string name);

}  // namespace strewfs

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "base/bytes.h"

// Local files. Every function reports a failure by throwing Error.
namespace strewfs {

// Owns a file descriptor; -1 is none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// open(2) with O_CLOEXEC. A new file is readable by its owner alone.
Descriptor open_file(const std::string& path, int flags);
// A file with no name, in $TMPDIR or else in /tmp.
Descriptor open_temporary_file();

// Both return less than was asked only at the end of the file.
std::size_t read_fully(int fd, MutableByteView out);
std::size_t read_fully_at(int fd, std::uint64_t offset, MutableByteView out);
void write_fully(int fd, ByteView bytes);
void write_fully_at(int fd, std::uint64_t offset, ByteView bytes);

// Refuses a file of more than `max_bytes` without reading the rest.
std::string read_file(const std::string& path, std::size_t max_bytes);

// Makes the file's bytes and its name durable.
void sync_file(int fd, const std::string& path);

// Durably replaces the file, all at once.
void replace_file(const std::string& path, ByteView bytes);

// Like mkdir -p; what it makes is open to its owner alone.
void make_directories(const std::string& path);

}  // namespace strewfs

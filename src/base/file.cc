#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace strewfs {
namespace {

// Repeats `step(bytes done)` until `size` bytes have moved or a step moves none.
template <typename Step>
std::size_t transfer(std::size_t size, std::string_view action, Step step) {
  std::size_t done = 0;
  while (done < size) {
    const ssize_t moved = step(done);
    if (moved == 0) break;
    if (moved < 0 && errno != EINTR) fail_errno(action);
    if (moved > 0) done += static_cast<std::size_t>(moved);
  }
  return done;
}

template <typename Step>
void write_all(std::size_t size, Step step) {
  if (transfer(size, "cannot write", step) < size) fail(Fault::kFull, "cannot write: no room");
}

std::string parent_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

void sync_name(const std::string& path) {
  const Descriptor directory = open_file(parent_of(path), O_RDONLY | O_DIRECTORY);
  if (fsync(directory.get()) != 0 && errno != EINVAL) fail_errno("cannot sync " + path);
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor open_file(const std::string& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file) fail_errno("cannot open " + path);
  return file;
}

Descriptor open_temporary_file() {
  const char* chosen = secure_getenv("TMPDIR");
  std::string path = fmt::format("{}/strewfs-XXXXXX", chosen != nullptr ? chosen : "/tmp");
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) fail_errno("cannot make the temporary file " + path);
  unlink(path.c_str());
  return file;
}

std::size_t read_fully(int fd, MutableByteView out) {
  return transfer(out.size(), "cannot read",
                  [&](std::size_t done) { return read(fd, &out[done], out.size() - done); });
}

std::size_t read_fully_at(int fd, std::uint64_t offset, MutableByteView out) {
  return transfer(out.size(), "cannot read", [&](std::size_t done) {
    return pread(fd, &out[done], out.size() - done, static_cast<off_t>(offset + done));
  });
}

void write_fully(int fd, ByteView bytes) {
  write_all(bytes.size(),
            [&](std::size_t done) { return write(fd, &bytes[done], bytes.size() - done); });
}

void write_fully_at(int fd, std::uint64_t offset, ByteView bytes) {
  write_all(bytes.size(), [&](std::size_t done) {
    return pwrite(fd, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
  });
}

std::string read_file(const std::string& path, std::size_t max_bytes) {
  const Descriptor file = open_file(path, O_RDONLY);
  std::string content;
  std::array<std::uint8_t, 16 * kKiB> block{};
  while (const std::size_t size = transfer(block.size(), "cannot read " + path, [&](auto done) {
           return read(file.get(), &block.at(done), block.size() - done);
         })) {
    content += as_text(ByteView(block).first(size));
    if (content.size() > max_bytes) {
      fail(Fault::kFailed, "{} is larger than the limit of {} bytes", path, max_bytes);
    }
  }
  return content;
}

void sync_file(int fd, const std::string& path) {
  if (fsync(fd) != 0) fail_errno("cannot sync " + path);
  sync_name(path);
}

void replace_file(const std::string& path, ByteView bytes) {
  const std::string draft = fmt::format("{}.{}.new", path, getpid());
  try {
    const Descriptor file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC);
    write_fully(file.get(), bytes);
    if (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
      fail_errno("cannot store " + path);
    }
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
  sync_name(path);
}

void make_directories(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return;
  if (errno == ENOENT && parent_of(path) != path) make_directories(parent_of(path));
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail_errno("cannot make " + path);
}

}  // namespace strewfs

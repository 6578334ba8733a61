#include "base/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace strewfs {
namespace {

class LocalFile final : public DiskFile {
 public:
  LocalFile(Descriptor file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  std::uint64_t size_bytes() override {
    struct stat status{};
    if (fstat(file_.get(), &status) != 0) fail_errno("cannot measure " + name_);
    return static_cast<std::uint64_t>(status.st_size);
  }

  std::size_t read(std::uint64_t offset, MutableByteView out) override {
    return naming_failure([&] { return read_fully_at(file_.get(), offset, out); });
  }

  void write(std::uint64_t offset, ByteView bytes) override {
    naming_failure([&] { write_fully_at(file_.get(), offset, bytes); });
  }

  void truncate(std::uint64_t size_bytes) override {
    if (ftruncate(file_.get(), static_cast<off_t>(size_bytes)) != 0) {
      fail_errno("cannot truncate " + name_);
    }
  }

  void reserve(std::uint64_t size_bytes) override {
    while (fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size_bytes)) != 0) {
      if (errno == EOPNOTSUPP) return;
      if (errno != EINTR) fail_errno("cannot make room for " + name_);
    }
  }

  void start_sync() override { sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

  void sync() override {
    if (fdatasync(file_.get()) != 0) fail_errno("cannot sync " + name_);
  }

 private:
  template <typename Action>
  std::invoke_result_t<Action> naming_failure(const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      fail(error.fault(), "{}: {}", name_, error.what());
    }
  }

  const Descriptor file_;
  const std::string name_;
};

class LocalDisk final : public Disk {
 public:
  std::unique_ptr<DiskFile> open(const std::string& path, Mode mode) override {
    constexpr std::array kFlags = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_TRUNC};
    return make_disk_file(open_file(path, kFlags.at(static_cast<std::size_t>(mode))), path);
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) fail_errno("cannot move " + from);
  }

  void remove(const std::string& path) override {
    if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_errno("cannot remove " + path);
  }

  void sync_directory(const std::string& path) override {
    const Descriptor directory = open_file(path, O_RDONLY | O_DIRECTORY);
    if (fsync(directory.get()) != 0 && errno != EINVAL) fail_errno("cannot sync " + path);
  }

  std::uint64_t free_bytes(const std::string& path) override {
    struct statvfs status{};
    if (statvfs(path.c_str(), &status) != 0) fail_errno("cannot measure " + path);
    return std::uint64_t{status.f_bavail} * status.f_frsize;
  }
};

}  // namespace

Disk& local_disk() {
  static LocalDisk disk;
  return disk;
}

std::unique_ptr<DiskFile> make_disk_file(Descriptor file, std::string name) {
  return std::make_unique<LocalFile>(std::move(file), std::move(name));
}

}  // namespace strewfs

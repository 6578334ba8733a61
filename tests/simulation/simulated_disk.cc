#include "tests/simulation/simulated_disk.h"

#include <fcntl.h>

#include <filesystem>

#include "base/error.h"

namespace strewfs::simulation {
namespace {

constexpr std::uint64_t kSectorBytes = 512;

}  // namespace

void SimulatedDisk::Change::apply_to(std::string& contents) const {
  if (!bytes) return contents.resize(offset);
  contents.resize(std::max(contents.size(), offset + bytes->size()));
  contents.replace(offset, bytes->size(), *bytes);
}

void SimulatedDisk::Inode::sync() {
  for (const Change& change : std::exchange(unsynced, {})) change.apply_to(durable);
}

class SimulatedDisk::File final : public DiskFile {
 public:
  File(SimulatedDisk& disk, std::string path, std::unique_ptr<DiskFile> real,
       std::shared_ptr<Inode> inode)
      : disk_(disk), path_(std::move(path)), real_(std::move(real)), inode_(std::move(inode)) {}

  std::uint64_t size_bytes() override { return real_->size_bytes(); }
  std::size_t read(std::uint64_t offset, MutableByteView out) override {
    return real_->read(offset, out);
  }

  void write(std::uint64_t offset, ByteView bytes) override {
    const bool was_alive = disk_.condition != Condition::kDead;
    if (disk_.before_change) disk_.before_change(path_);
    std::uint64_t taken = bytes.size();
    if (disk_.condition == Condition::kFull) taken = std::min(taken, room_from(offset));
    if (disk_.condition == Condition::kDead || disk_.fails_now()) {
      taken = was_alive ? disk_.chance_.below(bytes.size()) : 0;
    }
    real_->write(offset, bytes.first(taken));
    for (std::uint64_t done = 0; done < taken;) {
      const std::uint64_t size =
          std::min(taken - done, kSectorBytes - ((offset + done) % kSectorBytes));
      inode_->unsynced.push_back({offset + done, std::string(as_text(bytes.subspan(done, size)))});
      done += size;
    }
    if (taken < bytes.size()) disk_.refuse_change(path_);
  }

  void truncate(std::uint64_t size_bytes) override {
    disk_.begin_change(path_);
    real_->truncate(size_bytes);
    inode_->unsynced.push_back({size_bytes});
    inode_->reserved_bytes = 0;
  }

  void reserve(std::uint64_t size_bytes) override {
    disk_.begin_change(path_);
    if (disk_.condition == Condition::kFull && size_bytes > room_from(0))
      disk_.refuse_change(path_);
    inode_->reserved_bytes = std::max(inode_->reserved_bytes, size_bytes);
  }

  void start_sync() override {}

  void sync() override {
    disk_.begin_change(path_);
    if (disk_.fails_now()) {
      inode_->unsynced.clear();
      disk_.refuse_change(path_);
    }
    if (!disk_.ignores_syncs) inode_->sync();
  }

 private:
  std::uint64_t room_from(std::uint64_t offset) {
    const std::uint64_t end = std::max(real_->size_bytes(), inode_->reserved_bytes);
    return end - std::min(end, offset);
  }

  SimulatedDisk& disk_;
  const std::string path_;
  const std::unique_ptr<DiskFile> real_;
  const std::shared_ptr<Inode> inode_;
};

void SimulatedDisk::begin_change(const std::string& path) {
  if (before_change) before_change(path);
  if (condition == Condition::kDead) refuse_change(path);
}

void SimulatedDisk::refuse_change(const std::string& path) {
  has_refused |= condition != Condition::kDead;
  if (condition == Condition::kFull) fail(Fault::kFull, "{}: the disk is full", path);
  fail(Fault::kFailed, "{}: the disk fails", path);
}

SimulatedDisk::History& SimulatedDisk::history_of(const std::string& path) {
  History& history = names_[path];
  // Whatever else has made or removed the file counts as having synced it.
  const bool exists = std::filesystem::exists(path);
  if (history.empty() || exists != (history.back() != nullptr)) {
    history = {exists ? std::make_shared<Inode>(Inode{read_file(path, kGiB)}) : nullptr};
  }
  return history;
}

std::unique_ptr<DiskFile> SimulatedDisk::open(const std::string& path, Mode mode) {
  if (mode == Mode::kRead) return local_disk().open(path, mode);
  const bool is_new = history_of(path).back() == nullptr;
  if (is_new || mode == Mode::kCreateEmpty) begin_change(path);
  History& history = history_of(path);
  std::unique_ptr<DiskFile> real = local_disk().open(path, mode);
  if (is_new) history.push_back(std::make_shared<Inode>());
  if (mode == Mode::kCreateEmpty) history.back()->unsynced.push_back({0});
  return std::make_unique<File>(*this, path, std::move(real), history.back());
}

void SimulatedDisk::rename(const std::string& from, const std::string& to) {
  begin_change(from);
  if (!std::filesystem::is_directory(from)) {
    History& source = history_of(from);
    History& target = history_of(to);
    local_disk().rename(from, to);
    target.push_back(source.back());
    source.push_back(nullptr);
    return;
  }
  // A directory's new name is durable at once.
  local_disk().rename(from, to);
  for (const auto& [path, history] : std::map(names_)) {
    if (path.starts_with(from + '/')) {
      names_[to + path.substr(from.size())] = names_.extract(path).mapped();
    }
  }
}

void SimulatedDisk::remove(const std::string& path) {
  if (history_of(path).back() == nullptr) return;
  begin_change(path);
  history_of(path).push_back(nullptr);
  local_disk().remove(path);
}

void SimulatedDisk::sync_directory(const std::string& path) {
  begin_change(path);
  for (auto& [name, history] : names_) {
    if (name.starts_with(path) && name.rfind('/') == path.size()) history = {history.back()};
  }
}

void SimulatedDisk::sync_all() {
  for (auto& [name, history] : names_) {
    history = {history.back()};
    if (history.back()) history.back()->sync();
  }
}

void SimulatedDisk::cut_power() {
  constexpr std::array<std::uint64_t, 4> kOneLostIn = {1, 2, 8, 64};
  const std::uint64_t one_lost_in = chance_.pick(kOneLostIn);
  for (const auto& [path, history] : std::exchange(names_, {})) {
    if (!std::filesystem::exists(std::filesystem::path(path).parent_path())) continue;
    std::size_t last = history.size() - 1;
    while (last > 0 && chance_.one_in(one_lost_in)) --last;
    local_disk().remove(path);
    if (!history[last]) continue;
    std::string contents = history[last]->durable;
    for (const Change& change : history[last]->unsynced) {
      if (!chance_.one_in(one_lost_in)) change.apply_to(contents);
    }
    write_fully(open_file(path, O_WRONLY | O_CREAT).get(), as_bytes(contents));
  }
}

void SimulatedDisk::forget() {
  names_.clear();
}

}  // namespace strewfs::simulation

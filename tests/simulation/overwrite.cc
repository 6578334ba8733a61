#include "tests/simulation/overwrite.h"

namespace strewfs::simulation {
namespace {

std::string partial_path(const Image& image, const std::string& path) {
  for (int number = 1;; ++number) {
    std::string partial = fmt::format("{}.{}.strewfs-partial", path, number);
    if (!image.contains(partial)) return partial;
  }
}

}  // namespace

// A file that has the very path of a directory's rule is left out, since the model does not know
// that its partial copy keeps stripes of another policy.
std::optional<InodeId> Overwrite::pick_file() const {
  const PolicySet& policies = world_.config.policies;
  std::vector<InodeId> files = machine_.model->held();
  std::set<InodeId> suited;
  for (const auto& [path, file] : machine_.model->image()) {
    if (S_ISREG(file.mode) && !file.bytes.empty() && path.size() < 100) suited.insert(file.id);
    if (policies.policy_for(path).name != policies.policy_for(path + ".").name) {
      std::erase(files, file.id);
    }
  }
  std::erase_if(files, [&](InodeId id) { return !suited.contains(id); });
  return files.empty() ? std::nullopt : std::optional(world_.chance.pick(files));
}

bool Overwrite::begin() {
  const std::optional<InodeId> file = pick_file();
  if (!file) return false;
  file_ = *file;
  const Failure failure = world_.change_files(machine_, [&] {
    Vfs& vfs = machine_.daemon->vfs();
    vfs.files().admit_overwrite(file_);
    handle_ = vfs.files().open_for_writing(file_);
    const bool is_guarded = world_.network.plant() != Plant::kOverwritesUnguarded;
    vfs.attributes().set(file_, {.size_bytes = 0}, is_guarded ? handle_ : HandleId::kNone);
    old_ = machine_.model->image(file_);
    machine_.model->set(file_, {.size_bytes = 0});
    return fmt::format("overwrite {}", static_cast<std::uint64_t>(file_));
  });
  if (failure) world_.journal.note("overwrite refused");
  machine_.is_overwriting = !failure;
  machine_.overwritten_bytes = old_ ? old_->bytes.size() : 0;
  return !failure;
}

void Overwrite::write() {
  const auto append = [&] {
    const std::uint64_t offset = machine_.model->image(file_).bytes.size();
    const std::string bytes = world_.chance.noise(1 + world_.chance.below(20 * kKiB));
    machine_.daemon->vfs().contents().write(file_, offset, as_bytes(bytes), handle_);
    machine_.model->write(file_, offset, bytes);
    return fmt::format("append {} bytes", bytes.size());
  };
  write_failed_ = world_.change_files(machine_, append).has_value();
}

void Overwrite::sync() {
  sync_failed_ = world_.sync_file(machine_, file_, handle_).has_value();
  if (!sync_failed_ && !write_failed_) old_.reset();
}

void Overwrite::release() {
  world_.change_files(machine_, [&] {
    machine_.daemon->vfs().files().release(handle_);
    if (!old_ || (!write_failed_ && !sync_failed_)) {
      world_.journal.note("overwrite finished");
    } else {
      undo_in_model();
    }
    return std::string("release");
  });
  world_.offer(machine_);  // with no `close` before it, the release may have committed
}

void Overwrite::abandon() {
  world_.stop(machine_, [&] {
    if (!old_) return;
    world_.journal.note("overwrite stopped by a signal");
    undo_in_model();
  });
}

void Overwrite::undo_in_model() {
  world_.journal.note("overwrite undone");
  if (!machine_.model->image(file_).data.empty()) keep_partial_in_model();
  machine_.model->put_contents(file_, *old_, world_.clock.calendar());
  if (machine_.daemon->vfs().attributes().get(file_).st_size != std::ssize(old_->bytes)) {
    world_.journal.violate("a failed overwrite has not given the old contents back");
  }
}

// The filesystem chooses beside which of the file's names.
void Overwrite::keep_partial_in_model() {
  Model& model = *machine_.model;
  const Image image = model.image();
  for (const auto& [path, file] : image) {
    if (file.id != file_) continue;
    const std::string partial = partial_path(image, path);
    const std::size_t slash = partial.rfind('/');
    const Place place{image.at(partial.substr(0, slash)).id,
                      std::string_view(partial).substr(slash + 1)};
    const std::optional<Stat> found = machine_.daemon->vfs().names().lookup(place);
    if (!found) continue;
    model.make_partial(place, InodeId{found->st_ino}, file_);
    world_.journal.note("partial file kept");
    return;
  }
  world_.journal.violate("a failed overwrite has not kept the bytes that it accepted");
}

}  // namespace strewfs::simulation

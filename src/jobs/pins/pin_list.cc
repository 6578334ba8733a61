#include "jobs/pins/pin_list.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "base/file.h"
#include "base/wire.h"
#include "crypto/gcm.h"

namespace strewfs {
namespace {

constexpr std::string_view kPinListLabel = "pin list";

// The pin's path, as its folder is called now.
std::string present_path(const CatalogView& catalog, const Pin& pin) {
  const std::optional<std::string> folder = catalog.path_of(pin.parent);
  if (!folder) return pin.path;
  return fmt::format("{}/{}", *folder == "/" ? "" : *folder, pin.name());
}

// The pin, for whatever has its name or takes it next.
Pin pin_by_name(const CatalogView& catalog, const Pin& pin) {
  const std::string path = present_path(catalog, pin);
  return pin_at(catalog, path)
      .value_or(Pin{.parent = pin.parent, .path = path, .is_directory = pin.is_directory});
}

Pin follow_pin(const CatalogView& catalog, Pin pin, Timestamp now) {
  pin.path = present_path(catalog, pin);
  const std::optional<std::string> own_path = catalog.path_of(pin.inode);
  const bool goes_by_name = !own_path || !pin.is_directory;
  if (goes_by_name && !pin.former_path.empty() &&
      now.seconds - pin.moved_seconds <= kLongestSaveSeconds) {
    if (std::optional<Pin> successor = pin_at(catalog, pin.former_path)) return *successor;
  }
  if (std::optional<Pin> named = pin_at(catalog, pin.path)) {
    if (named->inode == pin.inode) return pin;
    if (goes_by_name) return *named;
  }
  if (!own_path) return pin_by_name(catalog, pin);
  Pin moved = pin_at(catalog, *own_path).value();
  moved.former_path = pin.path;
  moved.moved_seconds = now.seconds;
  return moved;
}

}  // namespace

std::optional<Pin> pin_at(const CatalogView& catalog, const std::string& path) {
  if (path == "/") return Pin{.inode = InodeId::kRoot, .path = path, .is_directory = true};
  const std::size_t slash = path.rfind('/');
  const std::optional<InodeId> parent = catalog.resolve(InodeId::kRoot, path.substr(0, slash));
  const auto entry = parent ? catalog.entry(*parent, path.substr(slash + 1)) : std::nullopt;
  if (!entry) return std::nullopt;
  return Pin{
      .inode = entry->inode, .parent = *parent, .path = path, .is_directory = S_ISDIR(entry->type)};
}

std::vector<Pin> follow_pins(const CatalogView& catalog, const std::vector<Pin>& pins,
                             Timestamp now) {
  std::vector<Pin> followed;
  std::set<std::string> staying;
  for (const Pin& before : pins) {
    const Pin& pin = followed.emplace_back(follow_pin(catalog, before, now));
    if (pin.path == present_path(catalog, before)) staying.insert(pin.path);
  }
  std::vector<Pin> distinct;
  std::set<std::string> paths;
  for (std::size_t i = 0; i < pins.size(); ++i) {
    Pin& pin = followed[i];
    const bool has_moved = pin.path != present_path(catalog, pins[i]);
    if (has_moved && (staying.contains(pin.path) || paths.contains(pin.path))) {
      pin = pin_by_name(catalog, pins[i]);
    }
    pin.size_bytes = pins[i].size_bytes;
    if (paths.insert(pin.path).second) distinct.push_back(std::move(pin));
  }
  return distinct;
}

PinList PinList::load(const std::string& path, const Key& key) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  const std::optional<std::string> plain = open_envelope(key, kPinListLabel, read_file(path, kGiB));
  if (!plain) fail(Fault::kCorrupt, "{} is damaged, or was written under another key", path);
  return from_wire<PinList>(*plain);
}

void PinList::save(const std::string& path, const Key& key, Random& random) const {
  if (!pins.empty()) {
    replace_file(path, as_bytes(seal_envelope(key, kPinListLabel, to_wire(*this), random)));
  } else if (unlink(path.c_str()) != 0 && errno != ENOENT) {
    fail_errno("cannot remove " + path);
  }
}

}  // namespace strewfs

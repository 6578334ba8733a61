#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "crypto/random.h"
#include "meta/catalog_view.h"

namespace strewfs {

// A file or folder that the user wants on this machine.
struct Pin {
  static constexpr bool kIsSized = true;

  InodeId inode{};  // kNone while nothing has its name
  // Where it was last seen.
  InodeId parent{};
  std::string path;
  // The name that it had before, and when it was found to have left that.
  std::string former_path;
  std::int64_t moved_seconds = 0;
  bool is_directory = false;
  std::uint64_t size_bytes = 0;  // as last measured

  std::string_view name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
  bool operator==(const Pin&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.inode, self.parent, self.path, self.former_path, self.moved_seconds,
         self.is_directory, self.size_bytes);
  }
};

// A program that saves a file may take this long to give the new one the old one's name.
constexpr std::int64_t kLongestSaveSeconds = 60;

// Nothing if the volume has no such path.
std::optional<Pin> pin_at(const CatalogView& catalog, const std::string& path);

// The pins as the tree has changed. Each follows its inode when that moves. But programs save a
// file by giving its name to another, so there the name counts first. A pin whose inode is gone
// waits for whatever takes its name.
// One that would move onto another pin keeps its old name.
std::vector<Pin> follow_pins(const CatalogView& catalog, const std::vector<Pin>& pins,
                             Timestamp now);

// What the state directory keeps of the pins.
struct PinList {
  std::vector<Pin> pins;
  // As last measured. Nested pins count once.
  std::uint64_t size_bytes = 0;
  std::uint64_t missing_bytes = 0;

  // Empty if there is no such file. Throws if it cannot be read, or is not authentic.
  static PinList load(const std::string& path, const Key& key);
  // Durably. An empty list leaves no file.
  void save(const std::string& path, const Key& key, Random& random) const;

  static void fields(auto& self, auto& wire) {
    wire(self.pins, self.size_bytes, self.missing_bytes);
  }
};

}  // namespace strewfs

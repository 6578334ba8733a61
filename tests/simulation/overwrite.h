#pragma once

#include <optional>

#include "tests/simulation/world.h"

namespace strewfs::simulation {

// A program that empties a file and writes it anew through one handle, as `cp` does. The model
// follows what docs/semantics.md promises: if the last write or sync has failed when the handle is
// released, the old contents come back, and the bytes that were accepted are kept beside them.
class Overwrite {
 public:
  Overwrite(World& world, Machine& machine) : world_(world), machine_(machine) {}
  ~Overwrite() { machine_.is_overwriting = false; }

  // False if no file suits, or the `open` is refused. Otherwise one of the last two must follow,
  // unless the machine crashes.
  bool begin();
  void write();
  void sync();
  void release();
  // A signal stops the daemon first.
  void abandon();

 private:
  std::optional<InodeId> pick_file() const;
  void undo_in_model();
  void keep_partial_in_model();

  World& world_;
  Machine& machine_;
  InodeId file_{};
  HandleId handle_{};
  std::optional<FileImage> old_;  // for as long as it may come back
  bool write_failed_ = false;
  bool sync_failed_ = false;
};

}  // namespace strewfs::simulation

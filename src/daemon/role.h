#pragma once

#include <functional>
#include <string>
#include <vector>

#include "vfs/vfs.h"
#include "volume/commit.h"

namespace strewfs {

struct Chore {
  std::string name;
  Duration interval;
  std::function<void()> run;
};

// What a process is to its volume: the writer, or one of the readers. Thread-safe.
class Role {
 public:
  virtual ~Role() = default;

  virtual Vfs& vfs() = 0;
  virtual Commit head() = 0;
  virtual PolicySet policies() = 0;
  // What must be done again and again, each on a thread of its own.
  virtual std::vector<Chore> chores() = 0;

  // As VfsHost has them.
  virtual void commit() = 0;
  virtual bool refresh() = 0;

  virtual std::uint64_t pending_bytes() = 0;
  // What the owner should know, a line each.
  virtual std::vector<std::string> problems() = 0;
  // Tries once to commit what is left; `close` reports a failure.
  virtual void drain() = 0;
  // The last call, with no chore running. Throws if something could not be committed, and says what
  // became of it.
  virtual void close() = 0;
};

}  // namespace strewfs

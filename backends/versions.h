#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace strewfs {

// What an object held from some time on, or that it was deleted then.
struct ObjectVersion {
  ObjectName name;
  std::string id;  // the provider's; empty if it has given none
  Timestamp time;  // by this machine's clock, as far as the provider has shown its own
  std::uint64_t size_bytes = 0;
  bool is_deletion = false;
};

// What is left of an object after someone with a backend's credentials has overwritten it.
enum class Retention : std::uint8_t {
  kUnknown,   // the provider does not say
  kNone,      // nothing
  kErasable,  // its old versions, but the same credentials can delete those
  kKept,      // its old versions, which these credentials cannot delete
};

// The versions that a provider keeps of a backend's objects. It fails as a Backend does.
// Thread-safe.
class VersionStore {
 public:
  virtual ~VersionStore() = default;

  // Of the objects whose names start with `prefix`, which is "log/" or a whole name. The versions
  // of each object come in the order in which they were made. Throws kFailed if the server has no
  // such listing, or withholds it.
  virtual std::vector<ObjectVersion> list_versions(const std::string& prefix, Call& call) = 0;
  // As Backend::get and Backend::get_all.
  virtual void get_version(const ObjectVersion& version, std::uint64_t offset, MutableByteView out,
                           Call& call) = 0;
  virtual std::string get_whole_version(const ObjectVersion& version, std::size_t max_bytes,
                                        Call& call) = 0;
  // Takes three requests at most, and changes no object.
  virtual Retention retention(Call& call) = 0;
};

}  // namespace strewfs

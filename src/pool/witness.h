#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace strewfs {

// Sees what one member is given and what it lists, whoever makes the call. It is called on the
// member's threads, and may outlive the member.
class Witness {
 public:
  virtual ~Witness() = default;

  virtual void before_put(const ObjectName& name) = 0;
  virtual void after_put(const ObjectName& name) = 0;
  virtual void before_remove(const ObjectName& name) = 0;
  // Returns the objects in `folder` that the member must have.
  virtual std::vector<ObjectName> before_list(const std::string& folder) = 0;
  virtual void after_list(const std::string& folder, const std::vector<ObjectInfo>& objects) = 0;
  // The member says with certainty that one of those is not there.
  virtual void found_missing(const ObjectName& name) = 0;
};

}  // namespace strewfs

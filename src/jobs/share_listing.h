#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/metadata.h"
#include "jobs/progress.h"

namespace strewfs {

// Shows `visit` every object in the share folders of the online members. Returns why that view is
// incomplete, a line for each member whose listing failed.
std::vector<std::string> list_shares(Metadata& metadata, const Progress& progress,
                                     const std::function<void(Member&, const ObjectInfo&)>& visit);
std::vector<std::string> list_shares(Metadata& metadata, const Progress& progress,
                                     std::vector<Member*> members,
                                     const std::function<void(Member&, const ObjectInfo&)>& visit);

// Millions of names in little memory. Rarely, it claims to hold one that it was not given.
class NameSet {
 public:
  void add(std::string_view name);
  // Call it after the last `add`.
  void seal();
  bool contains(std::string_view name) const;

 private:
  std::vector<std::size_t> hashes_;
};

}  // namespace strewfs

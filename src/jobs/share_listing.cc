#include "jobs/share_listing.h"

#include <algorithm>
#include <memory>

#include "pool/request_group.h"

namespace strewfs {
namespace {

constexpr std::size_t kFoldersAtOnce = 8;

}  // namespace

std::vector<std::string> list_shares(Metadata& metadata, const Progress& progress,
                                     const std::function<void(Member&, const ObjectInfo&)>& visit) {
  return list_shares(metadata, progress, metadata.replicas().online(), visit);
}

std::vector<std::string> list_shares(Metadata& metadata, const Progress& progress,
                                     std::vector<Member*> members,
                                     const std::function<void(Member&, const ObjectInfo&)>& visit) {
  const std::vector<std::string> folders = share_folders();
  std::vector<std::string> problems;
  for (std::size_t first = 0; first < folders.size(); first += kFoldersAtOnce) {
    progress(fmt::format("listing the backends: {}%", 100 * first / folders.size()));
    RequestGroup requests(metadata.clock());
    std::vector<std::shared_ptr<std::vector<ObjectInfo>>> answers;
    for (std::size_t i = first; i < std::min(first + kFoldersAtOnce, folders.size()); ++i) {
      for (Member* member : members) {
        const auto answer = answers.emplace_back(std::make_shared<std::vector<ObjectInfo>>());
        requests.start(
            *member,
            [answer, folder = folders[i]](Backend& backend, Call& call) {
              *answer = backend.list(folder, call);
            },
            IoClass::kReadAhead);
      }
    }
    while (const std::optional<RequestGroup::Outcome> outcome = requests.next()) {
      if (!outcome->error) {
        for (const ObjectInfo& object : *answers[outcome->index]) visit(*outcome->member, object);
      } else if (std::erase(members, outcome->member) > 0) {
        problems.emplace_back(outcome->error->what());
      }
    }
  }
  return problems;
}

void NameSet::add(std::string_view name) {
  hashes_.push_back(std::hash<std::string_view>()(name));
}

void NameSet::seal() {
  std::ranges::sort(hashes_);
}

bool NameSet::contains(std::string_view name) const {
  return std::ranges::binary_search(hashes_, std::hash<std::string_view>()(name));
}

}  // namespace strewfs

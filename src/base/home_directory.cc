#include "base/home_directory.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace strewfs {

std::optional<std::string> home_directory(const std::string& user) {
  const char* home = secure_getenv("HOME");
  if (user.empty() && home != nullptr && home[0] == '/') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  if (found == nullptr || entry.pw_dir[0] != '/') return std::nullopt;
  return entry.pw_dir;
}

}  // namespace strewfs

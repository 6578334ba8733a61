#pragma once

#include <functional>
#include <string>

namespace strewfs {

// Is told how far a job has come, between any two steps. It throws to end the job there.
using Progress = std::function<void(const std::string&)>;

}  // namespace strewfs

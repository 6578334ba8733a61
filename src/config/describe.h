#pragma once

#include <string>
#include <vector>

#include "config/config.h"

namespace strewfs {

// A policy in plain words.
struct Protection {
  std::string summary;   // "secure-raid, data 2 + secrecy 1 + parity 1, under aes-256-ctr"
  std::string survives;  // "the loss of any 1 of 4 backends"
  std::string readers;   // who could read it
  std::string cost;      // "2 times the bytes"
  std::string warning;   // empty if there is none
};

Protection describe_protection(const Policy& policy, const Config& config);

// Who can open the volume key, and what it survives.
std::string describe_key(const Config& config);

// What is valid but probably not meant, beside the warnings of each policy.
std::vector<std::string> find_warnings(const Config& config);

// Lines for the terminal: each directory's protection, and the key's.
std::string describe_config(const Config& config);

}  // namespace strewfs

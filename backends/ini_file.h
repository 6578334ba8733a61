#pragma once

#include <map>
#include <string>
#include <string_view>

#include "crypto/key.h"

// The INI files in which other tools keep credentials.
namespace strewfs {

using IniSection = std::map<std::string, Secret, std::less<>>;  // by lower-case key
using IniFile = std::map<std::string, IniSection>;

// Leaves no copy of a value behind. Lines that it does not understand are skipped.
IniFile parse_ini(const Secret& text);

// Empty if there is none.
std::string value_in(const IniSection& section, std::string_view key);

}  // namespace strewfs

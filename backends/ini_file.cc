#include "backends/ini_file.h"

#define SI_IMPLEMENTATION
#define SI_NO_CONVERSION
#include <SimpleIni.h>

#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace strewfs {

// SimpleIni reads lines of any length. inih would cut a session token, and a long profile name.
IniFile parse_ini(const Secret& text) {
  CSimpleIniCaseA parser(/*a_bIsUtf8=*/true);
  if (parser.LoadData(text.reveal().data(), text.reveal().size()) < 0) {
    fail(Fault::kFailed, "no memory to read an INI file");
  }
  IniFile file;
  CSimpleIniCaseA::TNamesDepend sections;
  parser.GetAllSections(sections);
  for (const auto& name : sections) {
    IniSection& section = file[name.pItem];
    for (const auto& [key, value] : *parser.GetSection(name.pItem)) {
      section[to_lower(key.pItem)] = Secret(value);
      // The parser frees its copy without wiping it.
      if (*value != '\0') explicit_bzero(const_cast<char*>(value), std::strlen(value));
    }
  }
  return file;
}

std::string value_in(const IniSection& section, std::string_view key) {
  const auto found = section.find(key);
  return found == section.end() ? "" : std::string(found->second.reveal());
}

}  // namespace strewfs

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// The command line. Each verb is one file that declares its parameters, calls a lower layer, and
// prints; verbs.cc lists them. main.cc parses the arguments by those declarations, and turns an
// Error into a message and an exit code. A verb that works on a volume goes through target.h, which
// finds its daemon or else opens it in this process.
namespace strewfs {

enum class ExitCode : int {  // NOLINT(performance-enum-size)
  kFine = 0,
  kFailed = 1,
  kUsage = 2,
  kReduced = 3,     // redundancy is reduced
  kUnreadable = 4,  // some data cannot be read
};

// "CONFIG", "[NAME]", "[BACKEND...]", "--json", "-f,--foreground" or "--sample PERCENT".
struct Parameter {
  std::string syntax;
  std::string help;
};

// What was typed, by each parameter's bare name: "CONFIG", "--json", "--foreground", "--sample".
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;
  explicit Arguments(Values values) : values_(std::move(values)) {}

  bool has(std::string_view name) const { return values_.contains(name); }
  // The last value given, or "".
  std::string value(std::string_view name) const { return has(name) ? values(name).back() : ""; }
  std::vector<std::string> values(std::string_view name) const {
    return has(name) ? values_.find(name)->second : std::vector<std::string>();
  }

 private:
  Values values_;
};

// A command. `run` prints its result and throws its errors.
struct Verb {
  std::string name;  // "mount", or "key passwd" for one of a group
  std::string help;
  std::vector<Parameter> parameters;
  ExitCode (*run)(const Arguments&);
};

// Every verb, in the order of --help.
std::vector<Verb> all_verbs();

}  // namespace strewfs

#pragma once

#include <string>
#include <variant>
#include <vector>

namespace strewfs::bench {

struct Table {
  using Value = std::variant<std::string, int, double>;

  std::string name;  // its key in JSON
  std::string title;
  std::vector<std::string> columns;
  std::vector<std::vector<Value>> rows;
};

std::string to_text(const Table& table);
// One object, with a list of rows for each table.
std::string to_json(const std::vector<Table>& tables);

}  // namespace strewfs::bench

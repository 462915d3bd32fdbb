// The reference tables in tests/data.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::testing {

struct TableRow {
  std::map<std::string, std::string> cells;

  [[nodiscard]] const std::string& text(const std::string& column) const { return cells.at(column); }
  [[nodiscard]] int operator[](const std::string& column) const { return std::stoi(text(column)); }
  [[nodiscard]] std::uint64_t bits(const std::string& column) const {
    return std::stoull(text(column), nullptr, 16);
  }
};

inline std::vector<TableRow> read_table(const std::string& name) {
  std::ifstream file(std::string(KILN_TEST_DATA) + "/" + name);
  if (!file) throw std::runtime_error("there is no table " + name);
  std::vector<std::string> columns;
  std::vector<TableRow> rows;
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    std::istringstream cells(line);
    if (columns.empty()) {
      for (std::string cell; std::getline(cells, cell, ',');) columns.push_back(cell);
      continue;
    }
    TableRow& row = rows.emplace_back();
    for (const std::string& column : columns) std::getline(cells, row.cells[column], ',');
  }
  return rows;
}

}  // namespace kiln::testing

// Kernels and variables by the names that they have in C++.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::sim {

/// Such as `ns::scale<float, 4>`. A symbol that is not mangled is its own name.
std::string cpp_name(std::string_view symbol);

/// The symbols that `name` fits best. It is a symbol, or a C++ name that may leave out namespaces, the
/// parameter list, and all or the last template arguments.
std::vector<std::string_view> symbols_named(std::string_view name, std::span<const std::string_view> symbols);

/// Their names for a message, with the parameter lists of overloads.
std::string list_names(std::span<const std::string_view> symbols);

}  // namespace kiln::sim

// Turns any text into identifiers and comments that mean nothing else to a CUDA compiler.
#pragma once

#include <llvm/ADT/StringRef.h>
#include <llvm/ADT/StringSet.h>

#include <string>
#include <vector>

namespace kiln::compiler {

/// `// text`, on one line that cannot run on into the next.
std::string comment_line(llvm::StringRef text);

struct Identifier {
  llvm::StringRef text;
  int depth;  ///< How many brackets enclose it.
};

/// The identifiers in C++ code, but for members and what stands in comments and strings.
std::vector<Identifier> identifiers_in(llvm::StringRef code);
bool mentions(llvm::StringRef code, llvm::StringRef identifier);

/// Hands out names that hide no other. A scope's names are free again once it closes.
class Names {
 public:
  /// Keeps the identifiers of code that will stand in the kernel from being declared.
  void reserve(llvm::StringRef code);

  [[nodiscard]] bool is_free(llvm::StringRef name) const { return !taken_.contains(name); }
  std::string declare(llvm::StringRef hint, llvm::StringRef fallback);
  void open_scope() { scopes_.push_back(declared_.size()); }
  void close_scope();

  /// A name for a function with C linkage, which may not even overload one of CUDA or of `prelude`.
  [[nodiscard]] std::string entry(llvm::StringRef title, llvm::StringRef prelude) const;

 private:
  llvm::StringSet<> taken_;
  std::vector<std::string> declared_;
  std::vector<std::size_t> scopes_;
};

}  // namespace kiln::compiler

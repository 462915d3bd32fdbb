#include "compiler/emit/names.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <algorithm>

namespace kiln::compiler {
namespace {

using llvm::StringRef;

// Each list has a space at both ends.
constexpr StringRef keywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t"
    " class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue"
    " decltype default delete do double dynamic_cast else enum explicit export extern false float for friend"
    " goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private"
    " protected public register reinterpret_cast requires restrict return short signed sizeof static"
    " static_assert static_cast struct switch template this thread_local throw true try typedef typeid"
    " typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq"
    // CUDA's variables, what the printer itself writes, and macros in lower case.
    " threadIdx blockIdx blockDim gridDim warpSize min max bf16 fp16 e4m3 e5m2"
    " assert errno linux math_errhandling offsetof stderr stdin stdout unix ";

/// What CUDA, PTX and the C headers that nvcc includes declare globally, less the endings below.
constexpr StringRef library =
    " abort abs acos acosh all any asin asinh atan atan2 atanh ballot cbrt ceil clock copysign cos cosh cospi"
    " dim3 div erf erfc exit exp exp10 exp2 expm1 fabs floor fma fmax fmin fmod free function_name inlined_at"
    " index log log10 log1p log2 main malloc norm pow printf rand random remove round rsqrt select sin sinh"
    " sqrt std tan tanh time trunc ";

/// Endings that make a family of one C function or type.
constexpr StringRef endings[] = {"",     "f",  "l",  "f32", "f64", "f128", "f32x",
                                 "f64x", "64", "_r", "_l",  "f_r", "l_r",  "_unlocked"};

/// Beginnings of whole families of CUDA's names.
constexpr StringRef beginnings[] = {"cuda",        "CU",     "atomic",     "make_",  "tex1D",
                                    "tex2D",       "tex3D",  "texCubemap", "surf1D", "surf2D",
                                    "surfCubemap", "surf3D", "pthread_"};

bool listed(StringRef list, StringRef word) { return list.contains((" " + word + " ").str()); }

bool is_word_character(char c) { return llvm::isAlnum(c) || c == '_'; }

/// No list of macros would be whole, so this takes every name of their shape for one: EOF, M_PIf,
/// cudaStreamDefault.
bool may_be_macro(StringRef name) {
  if (name.starts_with("cuda")) return name.size() > 4 && llvm::isUpper(name[4]);
  return name.size() > 1 && llvm::isUpper(name[0]) && (llvm::isUpper(name[1]) || name[1] == '_');
}

bool in_library(StringRef name) {
  const auto is_stem = [&](StringRef ending) {
    return name.ends_with(ending) && listed(library, name.drop_back(ending.size()));
  };
  return name.ends_with("_t") || llvm::any_of(endings, is_stem) ||
         llvm::any_of(beginnings, [&](StringRef start) { return name.starts_with(start); });
}

/// Letters, digits and single underscores between them: a leading or a double one is the implementation's.
std::string identifier_from(StringRef text, StringRef fallback) {
  constexpr std::size_t longest = 64;
  std::string name;
  for (const char c : text.take_front(longest)) {
    if (llvm::isAlnum(c)) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return fallback.str();
  return llvm::isDigit(name[0]) ? (fallback + "_" + name).str() : name;
}

/// The length of the comment or the string with which `code` starts, or 0.
std::size_t inert_length(StringRef code) {
  if (code.starts_with("//")) return std::min(code.find('\n'), code.size());
  if (code.starts_with("/*")) return std::min(code.find("*/", 2), code.size() - 2) + 2;
  if (!code.starts_with('"')) return 0;
  std::size_t end = 1;
  while (end < code.size() && code[end] != '"') end += code[end] == '\\' ? 2 : 1;
  return std::min(end + 1, code.size());
}

}  // namespace

std::string comment_line(StringRef text) {
  const llvm::UTF8* begin = text.bytes_begin();
  const bool is_utf8 = llvm::isLegalUTF8String(&begin, text.bytes_end()) != 0;
  std::string line = "// ";
  for (const char c : text) {
    const bool is_ascii = llvm::isASCII(c);
    line += llvm::isPrint(c) || (!is_ascii && is_utf8) ? c : is_ascii ? ' ' : '?';
  }
  line.erase(line.find_last_not_of(' ') + 1);
  // A backslash, also as a trigraph, would splice the next line into the comment.
  if (line.ends_with('\\') || line.ends_with("?/")) line += '.';
  return line;
}

std::vector<Identifier> identifiers_in(StringRef code) {
  std::vector<Identifier> found;
  int depth = 0;
  char before = ' ';
  while (!code.empty()) {
    std::size_t length = inert_length(code);
    if (length == 0) {
      const StringRef word = code.take_while(is_word_character);
      if (!word.empty() && !llvm::isDigit(word[0]) && before != '.') found.push_back({word, depth});
      depth += static_cast<int>(StringRef("({[").contains(code[0])) - StringRef(")}]").contains(code[0]);
      length = std::max<std::size_t>(word.size(), 1);
    }
    before = code[length - 1];
    code = code.drop_front(length);
  }
  return found;
}

bool mentions(StringRef code, StringRef identifier) {
  return code.contains(identifier) && llvm::any_of(identifiers_in(code), [&](const Identifier& found) {
           return found.text == identifier;
         });
}

void Names::reserve(StringRef code) {
  for (const Identifier& found : identifiers_in(code)) taken_.insert(found.text);
}

std::string Names::declare(StringRef hint, StringRef fallback) {
  std::string stem = identifier_from(hint, fallback);
  if (listed(keywords, stem) || may_be_macro(stem)) stem += '_';
  std::string name = stem;
  if (llvm::isDigit(stem.back())) stem += '_';
  for (int number = 2; taken_.contains(name) || listed(keywords, name); ++number) {
    name = stem + std::to_string(number);
  }
  taken_.insert(name);
  declared_.push_back(name);
  return name;
}

void Names::close_scope() {
  for (; declared_.size() > scopes_.back(); declared_.pop_back()) taken_.erase(declared_.back());
  scopes_.pop_back();
}

std::string Names::entry(StringRef title, StringRef prelude) const {
  const std::vector<Identifier> defined = identifiers_in(prelude);
  const auto in_use = [&](StringRef name) {
    return taken_.contains(name) || llvm::any_of(defined, [&](const Identifier& found) {
             return found.depth == 0 && found.text == name;
           });
  };
  std::string name = identifier_from(title, "kernel");
  if (listed(keywords, name) || may_be_macro(name) || in_library(name)) name += "_kernel";
  while (in_use(name)) name += "_kernel";
  return name;
}

}  // namespace kiln::compiler

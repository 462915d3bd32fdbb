#include "compiler/emit/names.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <algorithm>

namespace kiln::compiler {
namespace {

using llvm::StringRef;

// A list that `listed` reads has a space at both ends.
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
    " A7 a64l abort abs acos acosh aligned_alloc all alloca any asctime asin asinh asprintf assert_perror"
    " at_quick_exit atan atanh atexit atof atoi atol ballot basename bcmp bcopy be16toh be32toh be64toh"
    " bsearch bzero calloc canonicalize canonicalize_file_name cbrt ceil char clearenv clearerr clock"
    " copysign cos cosh cospi ctermid ctime cuserid cyl_bessel_i0 cyl_bessel_i1 dadd daylight ddivl dfmal"
    " difftime dim3 div dmul double double2int double2ll double2uint double2ull dprintf drand48"
    " drand48_data drem dsqrtl dsub dysize ecvt erand48 erf erfc erfcinv erfcx erfinv exit exp exp10"
    " explicit_bzero expm1 fabs fadd fclose fcloseall fcvt fd_mask fd_set fdim fdiv fdivide fdopen feof"
    " ferror fflush ffma ffs fgetc fgetpos fgets fileno finite float float2double flockfile floor fma fmax"
    " fmaxmag fmemopen fmin fminmag fmod fmul fopen fopencookie fpclassify fprintf fputc fputs fread free"
    " freopen frexp fromfp fromfpx fscanf fseek fseeko fsetpos fsqrt fsub ftell ftello ftrylockfile"
    " function_name funlockfile fwrite gamma gcvt getc getchar getdate getdate_err getdelim getenv getline"
    " getloadavg getpayload getpt getsubopt getw gmtime grantpt htobe16 htobe32 htobe64 htole16 htole32"
    " htole64 hypot ilogb index initstate inlined_at int int2double isalnum isalpha isascii isblank"
    " iscanonical iscntrl isctype isdigit iseqsig isfinite isgraph isgreater isgreaterequal isinf isless"
    " islessequal islessgreater islower isnan isnormal isprint ispunct issignaling isspace issubnormal"
    " isunordered isupper isxdigit iszero itimerspec j0 j1 jn jrand48 l64a labs lcong48 ldexp ldiv le16toh"
    " le32toh le64toh lgamma libraryPropertyType ll2double llabs lldiv llmax llmin llogb llrint llround"
    " localtime log log10 log1p logb long longlong lrand48 lrint lround main malloc mblen mbstowcs mbtowc"
    " memccpy memchr memcmp memcpy memfrob memmem memmove mempcpy memrchr memset mkdtemp mkostemp mkostemps"
    " mkstemp mkstemps mktemp mktime modf mrand48 nan nanosleep nearbyint nextafter nextdown nexttoward"
    " nextup norm norm3d norm4d normcdf normcdfinv nrand48 on_exit open_memstream pclose perror popen pow"
    " printf pselect ptsname putc putchar putenv puts putw qecvt qfcvt qgcvt qsort quick_exit rand random"
    " random_data rawmemchr rcbrt realloc reallocarray realpath remainder remove remquo rename renameat"
    " rewind rhypot rindex rint rnorm rnorm3d rnorm4d round roundeven rpmatch rsqrt scalb scalbln scalbn"
    " scanf secure_getenv seed48 select setbuf setbuffer setenv setlinebuf setpayload setpayloadsig"
    " setstate setvbuf short sigabbrev_np sigdescr_np sigevent signbit signgam significand sin sincos"
    " sincospi sinh sinpi snprintf sprintf sqrt srand srand48 srandom sscanf std stpcpy stpncpy strcasecmp"
    " strcasestr strcat strchr strchrnul strcmp strcoll strcpy strcspn strdup strdupa strerror"
    " strerrordesc_np strerrorname_np strfry strftime strlen strncasecmp strncat strncmp strncpy strndup"
    " strndupa strnlen strpbrk strptime strrchr strsep strsignal strspn strstr strverscmp strxfrm system"
    " tan tanh tempnam tgamma time timegm timelocal timeval timex timezone tm tmpfile tmpnam toascii"
    " tolower totalorder totalordermag toupper trunc tzname tzset u_char u_int u_long u_short uchar ufromfp"
    " ufromfpx uint uint2double ull2double ullmax ullmin ulong ulonglong umax umin ungetc unlockpt unsetenv"
    " ushort va_list valloc vasprintf vdprintf vfprintf vfscanf vprintf vscanf vsnprintf vsprintf vsscanf"
    " wcstombs wctomb y0 y1 yn ";

/// Endings that make a family of one function or vector type.
constexpr StringRef endings = "f l f32 f64 f128 f32x f64x 64 1 2 3 4 _16a _32a";

/// Any name that starts or ends like this may be taken.
constexpr StringRef prefixes =
    "cuda CU atomic make_ tex1D tex2D tex3D texCubemap surf1D surf2D surf3D surfCubemap syncthreads_ "
    "arc4random clock_ f32 f64 fmaximum fminimum obstack posix_ pthread_ strfrom strto timer_ timespec";
constexpr StringRef suffixes = "_t _r _l _unlocked";

bool listed(StringRef list, StringRef word) { return list.contains((" " + word + " ").str()); }

bool is_word_character(char c) { return llvm::isAlnum(c) || c == '_'; }

/// No list of macros would be whole, so this takes every name of their shape for one: EOF, M_PIf,
/// cudaStreamDefault.
bool may_be_macro(StringRef name) {
  if (name.starts_with("cuda")) return name.size() > 4 && llvm::isUpper(name[4]);
  return name.size() > 1 && llvm::isUpper(name[0]) && (llvm::isUpper(name[1]) || name[1] == '_');
}

bool in_library(StringRef name) {
  const auto extends_one = [&](StringRef ending) {
    return name.ends_with(ending) && in_library(name.drop_back(ending.size()));
  };
  return listed(library, name) || llvm::any_of(llvm::split(endings, ' '), extends_one) ||
         llvm::any_of(llvm::split(prefixes, ' '), [&](StringRef start) { return name.starts_with(start); }) ||
         llvm::any_of(llvm::split(suffixes, ' '), [&](StringRef end) { return name.ends_with(end); });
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

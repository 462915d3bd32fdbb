#include "tools/kiln/launcher_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/compiler.h"
#include "compiler/target/table.h"
#include "launcher_parts.inc"
#include "runtime/cuda/gpu.h"
#include "runtime/text.h"

namespace kiln::cli {
namespace {

using Op = Formula::Op;

/// Users' text in a string literal or a line comment. A question mark could start a trigraph.
std::string escaped(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    const bool plain = c >= ' ' && c < 127 && c != '"' && c != '\\' && c != '?';
    result += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return result;
}

std::string literal(std::string_view text) { return '"' + escaped(text) + '"'; }

std::string dtype_macro(DType type) {
  std::string name(name_of(type == tf32 ? fp32 : type));
  for (char& c : name) c = c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
  return "KILN_" + name;
}

/// A long formula names each step's result, since its steps may share them, and C limits nesting.
std::string expression(const Formula& formula) {
  constexpr std::size_t longest_nested = 64;
  const auto& steps = formula.steps;
  const bool named =
      steps.size() > longest_nested || std::ranges::count(steps, Op::again, &Formula::Step::op) > 0;
  std::string statements;
  std::vector<std::string> stack{"0"};
  const auto combine = [&](std::string_view call) {
    const std::string right = std::move(stack.back());
    stack.pop_back();
    stack.back() = fmt::format("{}{}, {})", call, stack.back(), right);
  };
  for (std::ptrdiff_t i = 0; i < std::ssize(steps); ++i) {
    const auto& [op, value, dimension] = steps[i];
    switch (op) {
      case Op::constant: stack.push_back(value == INT64_MIN ? "INT64_MIN" : std::to_string(value)); break;
      case Op::size: stack.push_back(fmt::format("SIZE({}, {})", value, dimension)); break;
      case Op::stride: stack.push_back(fmt::format("STRIDE({}, {})", value, dimension)); break;
      case Op::integer: stack.push_back(fmt::format("INTEGER({})", value)); break;
      case Op::resident: stack.emplace_back("call->resident"); break;
      case Op::add: combine("plus(call, "); break;
      case Op::subtract: combine("minus(call, "); break;
      case Op::multiply: combine("multiply(call, "); break;
      case Op::divide: combine("divide(call, "); break;
      case Op::remainder: combine("modulo("); break;
      case Op::minimum: combine("smaller("); break;
      case Op::maximum: combine("larger("); break;
      case Op::again: stack.push_back(fmt::format("step_{}", i - value)); break;
    }
    if (!named) continue;
    statements += fmt::format("\n    const int64_t step_{} = {};", i, stack.back());
    stack.back() = fmt::format("step_{}", i);
  }
  return named ? fmt::format("__extension__({{{}\n    {}; }})", statements, stack.back()) : stack.back();
}

std::string require(const std::string& left, const std::string& right, std::string_view message) {
  std::vector<std::string> parts;
  for (int i = 0; i < 2; ++i) {
    parts.push_back(literal(message.substr(0, message.find("{}"))));
    message.remove_prefix(std::min(message.size(), std::min(message.size(), message.find("{}")) + 2));
  }
  return fmt::format("  require(call, {}, {},\n          {}, {});\n", left, right, fmt::join(parts, ", "),
                     literal(message));
}

/// What `Declaration::match` checks of the sizes.
std::string declared_sizes(const Declaration& declaration) {
  struct Use {
    std::string size, expression, owner;
  };
  std::vector<Use> uses;
  for (std::size_t i = 0; i < declaration.parameters.size(); ++i) {
    const Declaration::Parameter& parameter = declaration.parameters[i];
    for (std::size_t j = 0; parameter.sizes && j < parameter.sizes->size(); ++j)
      uses.push_back({(*parameter.sizes)[j], fmt::format("SIZE({}, {})", i, j), parameter.name});
  }
  // A size that appears in quotients alone is taken from the first of them.
  for (const auto& [size, given, owner] : std::vector(uses)) {
    const auto [name, divisor] = Declaration::quotient(size);
    if (std::ranges::count(uses, name, &Use::size) == 0)
      uses.push_back({name, fmt::format("{} * {}", given, divisor), owner});
  }
  std::string text;
  for (const auto& [size, given, owner] : uses) {
    const std::string start = fmt::format("the size {} of {} is {{}}, but must be {{}}", size, owner);
    const auto [name, divisor] = Declaration::quotient(size);
    const Use& whole = *std::ranges::find(uses, name, &Use::size);
    if (const auto fixed = parse_integer(size)) {
      text += require(given, std::to_string(*fixed), start);
    } else if (name != size) {
      text += require(given, fmt::format("({} + {}) / {}", whole.expression, divisor - 1, divisor),
                      start + " to fit " + whole.owner);
    } else if (whole.expression != given) {
      text += require(given, whole.expression, start + " as in " + whole.owner);
    }
  }
  return text;
}

std::string pass_map(const TensorMapDescription& map) {
  std::string text =
      fmt::format("pass_map(call, {}, {}, {}, {}, (const struct map_dimension[]){{", map.argument,
                  static_cast<int>(cuda::map_swizzle(map.swizzle_bytes)), map.pixels, map.dimensions.size());
  for (const auto& [size, stride, box, step, lower, upper] : map.dimensions)
    text += fmt::format("\n      {{{}, {}, {}, {}, {}, {}}},", expression(size), expression(stride), box,
                        step, lower, upper);
  return text + "})";
}

std::string pass(const KernelParameter& parameter, const LaunchDescription& launch) {
  using Kind = KernelParameter::Kind;
  switch (parameter.kind) {
    case Kind::pointer:
      return fmt::format("PASS(pointer, call->arguments[{}].tensor->data)", parameter.index);
    case Kind::int32: return fmt::format("PASS(narrow, narrow(call, {}))", expression(parameter.formula));
    case Kind::int64: return fmt::format("PASS(wide, {})", expression(parameter.formula));
    case Kind::real: return fmt::format("PASS(real, call->arguments[{}].real)", parameter.index);
    case Kind::tensor_map: return pass_map(launch.tensor_maps.at(parameter.index));
    case Kind::partials: return "PASS(pointer, call->partials)";
    case Kind::counters: return "PASS(pointer, call->counters)";
  }
  throw InternalError("a kernel parameter is of no known kind");
}

std::string requirements_of(std::span<const Requirement> requirements) {
  std::string text;
  for (const auto& [left, right, message] : requirements)
    text += require(expression(left), expression(right), message);
  return text;
}

/// `name` ends in the numbers of the code and of the launch.
std::string functions_of(const LaunchDescription& launch, const std::string& name) {
  std::string text = fmt::format("static void measure_{}(struct call* call) {{\n", name);
  text += requirements_of(launch.requirements);
  text += fmt::format(
      "  call->clusters = {};\n  call->partial_bytes = {};\n  call->counter_count = {};\n}}\n\n",
      expression(launch.clusters), expression(launch.partial_bytes), expression(launch.counter_count));
  text += fmt::format("static void pass_{}(struct call* call) {{\n", name);
  for (const KernelParameter& parameter : launch.parameters) text += "  " + pass(parameter, launch) + ";\n";
  return text + "}\n\n";
}

/// The statements that visit each launch, in the loops that repeat it.
std::string walk_of(const BuiltProgram& program) {
  std::string text;
  std::string margin = "  ";
  for (int launch = 0; launch < std::ssize(program.launches); ++launch) {
    for (const LaunchDescription::Loop& loop : program.loops) {
      if (loop.first != launch) continue;
      text += fmt::format(
          "{0}for (INTEGER({1}) = {2}; !call->status && INTEGER({1}) < {3}; INTEGER({1}) += {4}) {{\n",
          margin, loop.argument, expression(loop.from), expression(loop.to), loop.stride);
      margin += "  ";
    }
    text += fmt::format("{}if (!call->status) call->status = visit(call, {});\n", margin, launch);
    for (const LaunchDescription::Loop& loop : program.loops) {
      if (loop.end != launch + 1) continue;
      margin.resize(margin.size() - 2);
      text += margin + "}\n";
    }
  }
  return text;
}

std::string functions_of(const BuiltKernel& kernel, std::size_t index) {
  const auto& [stem, compiled, program] = kernel.codes[index];
  std::string text = fmt::format("// {}: {}\n", stem, escaped(compiled.schedule.str()));
  text += fmt::format(
      "static int in_place_{}(int output, int input) {{\n  (void)output, (void)input;\n  return ", index);
  for (const auto& [output, input] : compiled.launch.in_place)
    text += fmt::format("(output == {} && input == {}) || ", output, input);
  text += fmt::format("0;\n}}\n\nstatic void prepare_{}(struct call* call) {{\n  (void)call;\n", index);
  text += declared_sizes(kernel.declaration);
  for (const BuiltProgram::OwnTensor& tensor : program.tensors) {
    std::vector<std::string> sizes;
    for (const Formula& size : tensor.layout.sizes) sizes.push_back(expression(size));
    text += fmt::format("  add_tensor(call, {}, {}, (const int64_t[]){{{}}});\n", tensor.argument,
                        tensor.layout.dense, fmt::join(sizes, ", "));
  }
  text += requirements_of(program.requirements);
  text += fmt::format(
      "}}\n\nstatic void walk_{}(struct call* call, kiln_status (*visit)(struct call*, int)) {{\n{}}}\n\n",
      index, walk_of(program));
  for (std::size_t i = 0; i < program.launches.size(); ++i)
    text += functions_of(program.launches[i].description, fmt::format("{}_{}", index, i));
  return text;
}

std::string cubin_head(const BuiltKernel& kernel, std::size_t code, std::size_t binary) {
  return fmt::format("static _Alignas(16) const unsigned char cubin_{}_{}[{}]", code, binary,
                     kernel.codes[code].program.binaries[binary].cubin.size());
}

std::string cubin_of(const BuiltKernel& kernel, std::size_t code, std::size_t binary) {
  const std::string& cubin = kernel.codes[code].program.binaries[binary].cubin;
  std::string text = "\n" + cubin_head(kernel, code, binary) + " = {";
  for (std::size_t i = 0; i < cubin.size(); ++i)
    text.append(i % 40 == 0 ? "\n" : "")
        .append(std::to_string(static_cast<unsigned char>(cubin[i])))
        .append(",");
  return text + "};\n";
}

std::string parameter_row(std::size_t index, std::string_view name, bool written,
                          const compiler::ArgumentClass& kind) {
  std::string text = fmt::format("    [{}] = {{.name = {}", index, literal(name));
  if (kind.kind == Argument::Kind::tensor) {
    text += fmt::format(
        ", .is_tensor = 1, .written = {0:d}, .dtype = {1}, .dtype_name = \"{1}\",\n     .element_bytes = "
        "{2}, .map_type = {3}, .rank = {4}, .dense = {5}, .alignment = {6}, .whole = {7:d}, .mappable = "
        "{8:d}",
        written, dtype_macro(kind.dtype), size_of(kind.dtype), static_cast<int>(cuda::map_type(kind.dtype)),
        kind.rank, kind.dense, kind.alignment, kind.whole, kind.mappable);
  }
  return text + "},\n";
}

/// The caller's, and for each code that has tensors of its own, a table with those too.
std::string parameter_tables(const BuiltKernel& kernel) {
  std::string rows;
  for (std::size_t i = 0; i < kernel.example.size(); ++i) {
    const Declaration::Parameter& parameter = kernel.declaration.parameters[i];
    rows += parameter_row(i, parameter.name, parameter.access != Access::in,
                          compiler::classify(kernel.example[i]));
  }
  std::string text = "static const struct parameter parameters[MOST_ARGUMENTS] = {\n" + rows + "};\n\n";
  for (std::size_t i = 0; i < kernel.codes.size(); ++i) {
    if (kernel.codes[i].program.tensors.empty()) continue;
    text += fmt::format("static const struct parameter parameters_{}[MOST_ARGUMENTS] = {{\n{}", i, rows);
    for (const BuiltProgram::OwnTensor& tensor : kernel.codes[i].program.tensors)
      text += parameter_row(tensor.argument, tensor.layout.name, true, tensor.kind);
    text += "};\n\n";
  }
  return text;
}

std::string code_tables(const BuiltKernel& kernel) {
  std::string kernels = "static const struct kernel kernels[KERNEL_COUNT] = {\n";
  std::string codes = "static const struct code codes[CODE_COUNT] = {\n";
  std::size_t first = 0;
  for (std::size_t i = 0; i < kernel.codes.size(); ++i) {
    const auto& [stem, compiled, program] = kernel.codes[i];
    const compiler::Chip& chip = compiler::chip_of(compiled.target);
    codes += fmt::format(
        "    {{.target = \"{1}\", .major = {2}, .minor = {3}, .specific = {4:d}, .cluster = {5},\n"
        "     .first_kernel = {6}, .kernel_count = {7}, .parameters = parameters{8},\n"
        "     .in_place = in_place_{0}, .prepare = prepare_{0}, .walk = walk_{0}}},\n",
        i, name_of(compiled.target), chip.major, chip.minor, chip.specific, compiled.launch.cluster, first,
        program.launches.size(), program.tensors.empty() ? "" : fmt::format("_{}", i));
    first += program.launches.size();
    for (std::size_t j = 0; j < program.launches.size(); ++j) {
      const auto& [binary, entry, launch] = program.launches[j];
      std::uint64_t unchanging = 0;
      for (const int argument : launch.unchanging) unchanging |= std::uint64_t{1} << argument;
      kernels += fmt::format(
          "    {{.entry = {2}, .cubin = cubin_{0}_{3},\n"
          "     .threads = {4}, .cluster = {5}, .shared_bytes = {6}, .dependent = {7:d}, .sms = {8},\n"
          "     .ctas_per_sm = {9}, .unchanging = UINT64_C({10:#x}),\n"
          "     .measure = measure_{0}_{1}, .pass = pass_{0}_{1}}},\n",
          i, j, literal(entry), binary, launch.threads, launch.cluster, launch.shared_bytes, launch.dependent,
          launch.sms, launch.ctas_per_sm, unchanging);
    }
  }
  return kernels + "};\n\n" + codes + "};\n\n";
}

std::string record_table(const BuiltKernel& kernel) {
  std::string text = "static const struct record records[] = {\n";
  for (const auto& [device, shape, code] : kernel.records) {
    std::string sizes;
    for (const std::string_view word : words(shape, "[],"))
      if (const auto size = parse_integer(word)) sizes += fmt::format("{}, ", *size);
    text += fmt::format("    {{{}, (const int64_t[]){{{}0}}, {}}},\n",
                        literal(fmt::format("{}", fmt::join(words(lower_case(plain_text(device))), ""))),
                        sizes, code);
  }
  return text + "    {NULL, NULL, 0}};\n\n";
}

/// The header has the parameters' names only in comments, where any text is safe.
std::string parameter_list(const BuiltKernel& kernel, bool named) {
  std::string text;
  for (std::size_t i = 0; i < kernel.example.size(); ++i) {
    const Argument& argument = kernel.example[i];
    const Declaration::Parameter& parameter = kernel.declaration.parameters[i];
    const bool is_tensor = argument.kind == Argument::Kind::tensor;
    text += is_tensor                               ? "\n    const kiln_tensor*"
            : argument.kind == Argument::Kind::real ? "\n    float"
                                                    : "\n    int32_t";
    text += named ? fmt::format(" argument_{},", i) : ",  // " + escaped(parameter.name);
    if (named || !is_tensor) continue;
    const compiler::ArgumentClass kind = compiler::classify(argument);
    text += fmt::format(": {} of rank {}, aligned to {} bytes", dtype_macro(kind.dtype), kind.rank,
                        kind.alignment);
    if (kind.dense >= 0) text += fmt::format(", with stride 1 in dimension {}", kind.dense);
  }
  return text + "\n    ";
}

std::string entry_points(const BuiltKernel& kernel) {
  std::vector<std::string> arguments;
  for (std::size_t i = 0; i < kernel.example.size(); ++i) {
    constexpr std::array members{"tensor", "integer", "real"};
    arguments.push_back(
        fmt::format("{{.{} = argument_{}}}", members.at(static_cast<int>(kernel.example[i].kind)), i));
  }
  return fmt::format(R"(
kiln_status {0}_launch({1}void* workspace, size_t workspace_bytes, void* stream) {{
  const struct argument arguments[] = {{{2}}};
  return serve(&(struct request){{arguments, NULL, workspace, workspace_bytes, stream}});
}}

kiln_status {0}_workspace({1}size_t* bytes) {{
  const struct argument arguments[] = {{{2}}};
  size_t ignored = 0;
  return serve(&(struct request){{arguments, bytes ? bytes : &ignored, NULL, 0, NULL}});
}}

const char* {0}_error(void) {{ return message; }}
)",
                     kernel.name, parameter_list(kernel, true), fmt::join(arguments, ", "));
}

std::string banner(const BuiltKernel& kernel) {
  return fmt::format("// {}, built by Kiln " KILN_VERSION ". It needs only the NVIDIA driver.\n",
                     escaped(kernel.declaration.str()));
}

}  // namespace

std::string launcher_header(const BuiltKernel& kernel) {
  return fmt::format(R"({0}#ifndef KILN_BUILT_{1}_H
#define KILN_BUILT_{1}_H

{3}
#ifdef __cplusplus
extern "C" {{
#endif

// Launches in the thread's current context, or else on GPU 0, and returns before the kernel has run. `stream` is
// a cudaStream_t. The workspace is device memory that is aligned to 256 bytes, holds anything, and is used by one
// stream at a time. Any number of threads may call this at once, also while a stream is captured.
kiln_status {1}_launch({2}void* workspace, size_t workspace_bytes, void* stream);

// Gives the size of the workspace for these arguments, which is often 0. It also loads the kernel.
kiln_status {1}_workspace({2}size_t* bytes);

// Says why this thread's last failed call failed.
const char* {1}_error(void);

#ifdef __cplusplus
}}
#endif
#endif
)",
                     banner(kernel), kernel.name, parameter_list(kernel, false), launcher_types);
}

std::string launcher_source(const BuiltKernel& kernel) {
  std::size_t values = 1;
  std::size_t maps = 1;
  std::size_t launches = 0;
  int arguments = 0;
  std::vector<std::string_view> targets;
  std::string functions;
  std::string cubins;
  for (std::size_t i = 0; i < kernel.codes.size(); ++i) {
    const auto& [stem, compiled, program] = kernel.codes[i];
    for (const BuiltProgram::Launch& launch : program.launches) {
      values = std::max(values, launch.description.parameters.size());
      maps = std::max(maps, launch.description.tensor_maps.size());
    }
    launches += program.launches.size();
    arguments = std::max(arguments, program.arguments);
    if (i < kernel.targets) targets.push_back(name_of(compiled.target));
    for (std::size_t binary = 0; binary < program.binaries.size(); ++binary) {
      functions += cubin_head(kernel, i, binary) + ";\n\n";
      cubins += cubin_of(kernel, i, binary);
    }
    functions += functions_of(kernel, i);
  }
  const std::string constants = fmt::format(
      "#include \"{}.h\"\n\n#define KERNEL_NAME {}\n#define TARGET_NAMES \"{}\"\n"
      "enum {{ PARAMETER_COUNT = {}, TARGET_COUNT = {}, CODE_COUNT = {}, KERNEL_COUNT = {} }};\n"
      "enum {{ MOST_ARGUMENTS = {}, MOST_VALUES = {}, MOST_MAPS = {} }};\n",
      kernel.name, literal(kernel.declaration.name), fmt::join(targets, ", "), kernel.example.size(),
      kernel.targets, kernel.codes.size(), launches, arguments, values, maps);
  constexpr std::array fixed_parts{launcher_driver,  launcher_numbers,   launcher_views, launcher_maps,
                                   launcher_history, launcher_arguments, launcher_call,  launcher_writes};
  return fmt::format("{}{}\n{}\n{}{}{}{}{}{}{}", banner(kernel), constants, fmt::join(fixed_parts, "\n"),
                     functions, parameter_tables(kernel), code_tables(kernel), record_table(kernel),
                     launcher_launch, entry_points(kernel), cubins);
}

}  // namespace kiln::cli

#include "compiler/dialect/launch.h"

#include "compiler/dialect/queries.h"

#include <fmt/format.h>

#include <array>

#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using mlir::ArrayAttr;
using mlir::Attribute;
using mlir::DictionaryAttr;
using Step = Formula::Step;

// In the order of `Formula::Op` and of `KernelParameter::Kind`.
constexpr std::array<StringRef, 13> step_names{"",  "size", "stride", "integer", "resident", "+",    "-",
                                               "*", "/",    "%",      "min",     "max",      "again"};
constexpr std::array<StringRef, 7> kind_names{"pointer",    "int32",    "int64",   "real",
                                              "tensor_map", "partials", "counters"};

[[noreturn]] void malformed(StringRef part) {
  throw UserError(fmt::format("the launch description in the IR is malformed at '{}'", part.str()));
}

/// Postfix text, such as "size(0,1) 127 + 128 /".
std::string text_of(const Formula& formula) {
  std::string text;
  for (const Step& step : formula.steps) {
    if (!text.empty()) text += ' ';
    text += step_names.at(static_cast<std::size_t>(step.op));
    switch (step.op) {
      case Formula::Op::constant: text += std::to_string(step.value); break;
      case Formula::Op::size:
      case Formula::Op::stride: text += fmt::format("({},{})", step.value, step.dimension); break;
      case Formula::Op::again:
      case Formula::Op::integer: text += fmt::format("({})", step.value); break;
      default: break;
    }
  }
  return text;
}

Step parse_step(StringRef word) {
  Step step;
  if (!word.getAsInteger(10, step.value)) return step;
  const auto [name, operands] = word.rtrim(')').split('(');
  const auto [value, dimension] = operands.split(',');
  const auto* found = llvm::find(step_names, name);
  if (found == step_names.end() || (!value.empty() && value.getAsInteger(10, step.value)) ||
      (!dimension.empty() && dimension.getAsInteger(10, step.dimension))) {
    malformed(word);
  }
  step.op = static_cast<Formula::Op>(found - step_names.begin());
  return step;
}

/// Reads a dictionary, in which a missing entry stands for zero or nothing.
class Reader {
 public:
  explicit Reader(Attribute entries) : entries_(llvm::dyn_cast_if_present<DictionaryAttr>(entries)) {}

  template <class Attr>
  [[nodiscard]] Attr get(StringRef key) const {
    const Attribute found = entries_ ? entries_.get(key) : Attribute();
    if (found && !isa<Attr>(found)) malformed(key);
    return llvm::cast_if_present<Attr>(found);
  }

  [[nodiscard]] int integer(StringRef key) const {
    const auto found = get<mlir::IntegerAttr>(key);
    return found ? static_cast<int>(found.getValue().getSExtValue()) : 0;
  }

  [[nodiscard]] StringRef text(StringRef key) const {
    const auto found = get<StringAttr>(key);
    return found ? found.getValue() : StringRef();
  }

  [[nodiscard]] Formula formula(StringRef key) const {
    SmallVector<StringRef> words;
    text(key).split(words, ' ', -1, false);
    Formula formula;
    for (const StringRef word : words) formula.steps.push_back(parse_step(word));
    return formula;
  }

  [[nodiscard]] std::vector<Reader> list(StringRef key) const {
    const auto found = get<ArrayAttr>(key);
    return found ? std::vector<Reader>(found.begin(), found.end()) : std::vector<Reader>();
  }

 private:
  DictionaryAttr entries_;
};

/// Builds a dictionary, and leaves out what is empty.
class Writer {
 public:
  explicit Writer(mlir::MLIRContext* context) : builder_(context) {}

  Writer& set(StringRef key, int value) {
    entries_.append(key, builder_.getI64IntegerAttr(value));
    return *this;
  }

  Writer& set(StringRef key, StringRef text) {
    if (!text.empty()) entries_.append(key, builder_.getStringAttr(text));
    return *this;
  }

  Writer& set(StringRef key, const Formula& formula) { return set(key, text_of(formula)); }

  /// `fill(writer, item)` writes one item's dictionary.
  template <class Items, class Fill>
  Writer& list(StringRef key, const Items& items, Fill fill) {
    SmallVector<Attribute> all;
    for (const auto& item : items) {
      Writer writer(builder_.getContext());
      fill(writer, item);
      all.push_back(writer.done());
    }
    if (!all.empty()) entries_.append(key, builder_.getArrayAttr(all));
    return *this;
  }

  DictionaryAttr done() { return entries_.getDictionary(builder_.getContext()); }

 private:
  mlir::Builder builder_;
  mlir::NamedAttrList entries_;
};

void add_parameter(LaunchDescription& launch, const Reader& source) {
  const auto* kind = llvm::find(kind_names, source.text("kind"));
  if (kind == kind_names.end()) malformed("kind");
  KernelParameter parameter{.kind = static_cast<KernelParameter::Kind>(kind - kind_names.begin()),
                            .index = source.integer("index"),
                            .formula = source.formula("formula")};
  if (parameter.kind == KernelParameter::Kind::tensor_map) {
    parameter.index = static_cast<int>(launch.tensor_maps.size());
    TensorMapDescription map{.argument = source.integer("argument"),
                             .swizzle_bytes = source.integer("swizzle"),
                             .pixels = source.integer("pixels")};
    for (const Reader& side : source.list("dimensions")) {
      map.dimensions.push_back({side.formula("size"), side.formula("stride"), side.integer("box"),
                                std::max(side.integer("step"), 1), side.integer("lower"),
                                side.integer("upper")});
    }
    launch.tensor_maps.push_back(std::move(map));
  }
  launch.parameters.push_back(std::move(parameter));
}

}  // namespace

LaunchDescription launch_of(Operation* kernel) {
  const Reader entries(kernel->getAttr("launch"));
  LaunchDescription launch{.dependent = entries.integer("dependent") != 0,
                           .sms = entries.integer("sms"),
                           .clusters = entries.formula("clusters"),
                           .partial_bytes = entries.formula("partial_bytes"),
                           .counter_count = entries.formula("counter_count"),
                           .ctas_per_sm = entries.integer("ctas_per_sm")};
  for (const Reader& entry : entries.list("requirements")) {
    launch.requirements.push_back(
        {entry.formula("left"), entry.formula("right"), entry.text("message").str()});
  }
  for (const Reader& entry : entries.list("in_place")) {
    launch.in_place.emplace_back(entry.integer("output"), entry.integer("input"));
  }
  for (const Reader& entry : entries.list("unchanging")) launch.unchanging.push_back(entry.integer("input"));
  if (auto lowered = dyn_cast<thread::KernelOp>(kernel)) {
    launch.threads = static_cast<int>(lowered.getThreads());
    launch.cluster = static_cast<int>(lowered.getCluster());
    launch.shared_bytes = static_cast<int>(lowered.getSharedBytes());
    for (auto parameter : lowered.getBody()->getOps<thread::ParameterOp>()) {
      add_parameter(launch, Reader(parameter.getSource()));
    }
  }
  return launch;
}

DictionaryAttr encode(mlir::MLIRContext* context, const LaunchDescription& launch) {
  Writer writer(context);
  if (launch.dependent) writer.set("dependent", 1);
  if (launch.sms != 0) writer.set("sms", launch.sms);
  if (launch.ctas_per_sm != 0) writer.set("ctas_per_sm", launch.ctas_per_sm);
  return writer.set("clusters", launch.clusters)
      .set("partial_bytes", launch.partial_bytes)
      .set("counter_count", launch.counter_count)
      .list("requirements", launch.requirements,
            [](Writer& entry, const Requirement& equal) {
              entry.set("left", equal.left).set("right", equal.right).set("message", equal.message);
            })
      .list(
          "in_place", launch.in_place,
          [](Writer& entry, const auto& pair) { entry.set("output", pair.first).set("input", pair.second); })
      .list("unchanging", launch.unchanging, [](Writer& entry, int input) { entry.set("input", input); })
      .done();
}

StringAttr encode(mlir::MLIRContext* context, const Formula& formula) {
  return StringAttr::get(context, text_of(formula));
}

Formula formula_in(Operation* op, StringRef attribute) {
  return Reader(op->getAttrDictionary()).formula(attribute);
}

DictionaryAttr encode(mlir::MLIRContext* context, const KernelParameter& parameter) {
  Writer writer(context);
  writer.set("kind", kind_names.at(static_cast<std::size_t>(parameter.kind)))
      .set("formula", parameter.formula);
  if (parameter.index != 0 || parameter.kind == KernelParameter::Kind::pointer)
    writer.set("index", parameter.index);
  return writer.done();
}

DictionaryAttr encode(mlir::MLIRContext* context, const TensorMapDescription& map) {
  Writer writer(context);
  if (map.pixels != 0) writer.set("pixels", map.pixels);
  return writer.set("kind", "tensor_map")
      .set("argument", map.argument)
      .set("swizzle", map.swizzle_bytes)
      .list("dimensions", map.dimensions,
            [&](Writer& entry, const TensorMapDescription::Dimension& side) {
              entry.set("size", side.size).set("stride", side.stride).set("box", side.box);
              if (map.pixels != 0)
                entry.set("step", side.step).set("lower", side.lower).set("upper", side.upper);
            })
      .done();
}

int threads_of(tile::KernelOp kernel) {
  if (const auto given = kernel->getAttrOfType<mlir::IntegerAttr>(block_size))
    return static_cast<int>(given.getInt());
  auto roles = collect<sched::RoleOp>(kernel);
  // `setmaxnreg` acts on whole warpgroups.
  const int unit = roles[0].getRegisters() != 0 ? warpgroup_warps : 1;
  return static_cast<int>(llvm::alignTo(roles.back().getFirst() + roles.back().getWarps(), unit)) * warp_size;
}

}  // namespace kiln::compiler

// Builds thread-level IR in the shape of the CUDA that it will print as.
#pragma once

#include <fmt/format.h>

#include "compiler/dialect/integer.h"
#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// A definition for the prelude. It is emitted once, if a call or an expression names it.
struct Wrapper {
  std::string name;
  std::string definition;
  std::optional<Feature> feature;
};

/// A function that returns one expression.
Wrapper one_line(const std::string& name, std::string_view result, std::string_view parameters,
                 std::string_view body);

/// A function that is one PTX statement.
Wrapper statement(const std::string& name, std::string_view parameters, std::string_view ptx,
                  std::string_view operands, std::optional<Feature> feature = Feature::tma);

/// Gives the value a variable of its own in the emitted CUDA, unless it has one.
Value named(Value value, const llvm::Twine& name);

/// A value or a number.
struct Input {
  // NOLINTBEGIN(google-explicit-constructor)
  Input(Value given) : value(given) {}
  Input(const Int& given) : number(given) {}
  Input(int given) : number(given) {}
  // NOLINTEND(google-explicit-constructor)
  Value value;
  Int number;
};

/// A list of inputs, or a single one.
struct Inputs : SmallVector<Input> {
  Inputs() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Inputs(std::initializer_list<Input> inputs) : SmallVector(inputs) {}
  Inputs(ArrayRef<Input> inputs) : SmallVector(inputs) {}
  Inputs(const SmallVector<Input>& inputs) : SmallVector(inputs) {}
  Inputs(Value input) : SmallVector({Input(input)}) {}
  Inputs(const Int& input) : SmallVector({Input(input)}) {}
  // NOLINTEND(google-explicit-constructor)
};

class Code {
 public:
  explicit Code(Operation* before) : builder(before->getLoc(), before) {}

  Builder builder;

  Int integer(Value value) { return {builder, value}; }
  Value value_of(const Input& input) { return input.value ? input.value : input.number.value(builder); }
  Value truth(const Int& condition) { return condition.value(builder, builder.getI1Type()); }
  Type c_type(StringRef spelling) { return thread::OpaqueType::get(builder.getContext(), spelling); }
  Type i32() { return builder.getI32Type(); }

  /// Adds `wrapper` to the prelude, and gives its name.
  std::string use(const Wrapper& wrapper);
  /// The same for a template, with its arguments.
  std::string use(const Wrapper& wrapper, const auto& first, const auto&... rest) {
    return use(wrapper) + (fmt::format("<{}", first) + ... + fmt::format(", {}", rest)) + ">";
  }
  [[nodiscard]] const std::vector<Wrapper>& prelude() const { return prelude_; }

  Value expression(Type type, StringRef text, const Inputs& inputs = {});
  Value offset(Value pointer, const Input& by) {
    return expression(pointer.getType(), "$0 + $1", {pointer, by});
  }
  /// A call of a function without effects.
  Value apply(Type type, StringRef function, const Inputs& inputs);
  Value call(StringRef function, const Inputs& inputs = {}, Type result = {});
  void call(const Wrapper& wrapper, const Inputs& inputs = {}) { call(use(wrapper), inputs); }
  void comment(StringRef text) { thread::CommentOp::create(builder, text); }

  Value variable(const llvm::Twine& name, Type element, ArrayRef<std::int64_t> shape = {},
                 Value initial = {});
  Value get(Value variable, ArrayRef<Int> indices = {}, bool reference = false);
  Value reference(Value variable, ArrayRef<Int> indices = {}) { return get(variable, indices, true); }
  void set(Value variable, ArrayRef<Int> indices, Value value);

  /// A counted loop, unrolled `unroll` times or, by default, whole.
  void repeat(int count, const llvm::Twine& name, llvm::function_ref<void(Int)> body, int unroll = 0);
  void when(const Int& condition, llvm::function_ref<void()> body, llvm::function_ref<void()> otherwise = {});

 private:
  SmallVector<Value> values_of(const Inputs& inputs);

  std::vector<Wrapper> prelude_;
};

/// How the emitted CUDA spells an element type.
std::string_view c_name(Type type);

}  // namespace kiln::compiler

// Records nodes, and folds those whose operands are constant.
#pragma once

#include <fmt/format.h>

#include "compiler/graph/source.h"

namespace kiln::graph {

class Builder final : public Source, public std::enable_shared_from_this<Builder> {
 public:
  /// One call of the public API. The outermost gives its line to the nodes and messages of those within it.
  class Call {
   public:
    Call(Builder& builder, std::string_view what, const std::source_location& here);
    /// Finds the builder from the operands.
    Call(std::string_view what, std::initializer_list<const Operand*> operands);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { --builder_.depth_; }

    Builder* operator->() const { return &builder_; }

   private:
    Builder& builder_;
  };

  [[nodiscard]] Listing specialize(std::span<const Shape> /*shapes*/,
                                   const std::map<int, HostTensor>& /*values*/,
                                   bool /*any_size*/) const override {
    return listing;
  }

  [[nodiscard]] bool is_final() const override { return false; }

  static const Node& node_of(const Value& value);
  static Value operand_of(const Value& value, std::size_t i);
  /// What all its elements are, if it is a short constant in which they are equal.
  static std::optional<Number> uniform_value(const Value& value);
  static int index_of(const Value& value) { return value.node_; }

  /// A number becomes a constant of the type of `beside`, or else of fp32.
  Value value_of(const Operand& operand, const Operand* beside = nullptr);

  Value add(Node node, std::span<const Value> operands);
  Value add(const ConstantPointer& constant);
  Value filled(DType dtype, const Shape& shape, Number number);
  Value listed(DType dtype, const Shape& shape, const std::vector<Number>& numbers);
  Value listed(DType dtype, const Shape& shape, const Shape& numbers);
  /// The int64 coordinates along one axis of `shape`, in a shape that broadcasts to it.
  Value coordinates(const Shape& shape, std::int64_t axis);
  Value input(const std::string& name, DType dtype, const Shape& shape);
  void output(const std::string& name, const Value& value);

  /// `axis` counted from the front.
  [[nodiscard]] std::int64_t resolve(std::int64_t axis, std::size_t rank) const;
  /// The same for a list, in which none may come twice.
  [[nodiscard]] Shape resolve(const Shape& axes, std::size_t rank) const;

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    fail(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  /// Refuses a negative size, and more elements than any memory holds.
  void check(const Shape& shape) const;

  /// Refuses a table that is computed on the host, if it has too many entries.
  void check_table(std::int64_t entries) const;

  Trail& trail() { return listing.trail; }

  Listing listing;
  bool any_size = false;  ///< The nodes will also serve other sizes.
  std::string label;
  std::string origin;  ///< If set, it opens each message in place of the file and the line.

 private:
  [[noreturn]] void fail(const std::string& message) const;
  static Builder& builder_of(std::string_view what, std::initializer_list<const Operand*> operands);

  int depth_ = 0;
  std::string line_;
  std::string_view what_;
};

/// `matmul`, with a result of this type.
Value matmul_as(DType dtype, const Operand& left, const Operand& right);

/// fp16 and bf16 are too narrow for the steps within a mean, a softmax or a norm.
Value widened(const Value& x);

inline std::string type_of(const Value& value) { return Builder::node_of(value).type(); }

}  // namespace kiln::graph

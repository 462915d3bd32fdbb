// `einsum`, as diagonals, sums and products of two tensors at a time.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

/// A letter, or a negative number that counts the dimensions of an ellipsis from its end.
using Labels = Shape;

bool has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

/// Each label stands once, and none has the size 1.
struct Factor {
  Value value;
  Labels labels;
};

class Contraction {
 public:
  Contraction(const Call& call, std::string_view given, const std::vector<Value>& operands)
      : call_(call), equation_(given) {
    std::erase(equation_, ' ');
    const std::size_t arrow = equation_.find("->");
    std::string_view terms = std::string_view(equation_).substr(0, arrow);
    if (std::ranges::count(terms, ',') + 1 != std::ssize(operands))
      refuse(fmt::format("is not for {} operands", operands.size()));
    for (const Value& operand : operands) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      add(call->value_of(operand), labels_of(term, operand.rank() + 3 - std::ssize(term)));
    }
    const std::int64_t dots = sizes_.empty() ? 0 : std::max<std::int64_t>(-sizes_.begin()->first, 0);
    if (arrow != std::string::npos) result_ = labels_of(equation_.substr(arrow + 2), dots);
    for (const auto& [label, count] : counts_)
      if (arrow == std::string::npos && (label < 0 || count == 1)) result_.push_back(label);
    for (const std::int64_t label : result_)
      if (!sizes_.contains(label) || std::ranges::count(result_, label) > 1)
        refuse("has a letter in its result twice, or only there");
  }

  Value result() {
    for (std::size_t i = 0; i < factors_.size(); ++i) sum_unneeded(i);
    while (factors_.size() > 1) {
      // The pair with the smallest product goes first.
      std::tuple<double, std::size_t, std::size_t> best{HUGE_VAL, 0, 1};
      for (std::size_t j = 1; j < factors_.size(); ++j)
        for (std::size_t i = 0; i < j; ++i) best = std::min(best, {product_size(i, j), i, j});
      multiply(std::get<1>(best), std::get<2>(best));
    }
    return arranged(factors_[0], result_);
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    call_->refuse("the equation {} {}", in_quotes(equation_), reason);
  }

  [[nodiscard]] Labels labels_of(std::string_view term, std::int64_t dots) const {
    Labels labels;
    const std::size_t ellipsis = term.find("...");
    for (std::size_t i = 0; i < term.size(); i += i == ellipsis ? 3 : 1) {
      if (i != ellipsis && std::isalpha(static_cast<unsigned char>(term[i])) == 0)
        refuse("has a character that is no letter");
      for (const std::int64_t label : i == ellipsis ? range(-dots, 0) : Labels{term[i]})
        labels.push_back(label);
    }
    return labels;
  }

  void add(Value value, const Labels& labels) {
    if (std::ssize(labels) != value.rank())
      refuse("does not have a letter for each axis of " + type_of(value));
    Labels kept;
    Shape shape;
    const Shape sizes = value.shape();
    for (int axis = 0; axis < value.rank(); ++axis) {
      std::int64_t& size = sizes_.try_emplace(labels[axis], 1).first->second;
      ++counts_[labels[axis]];
      const auto first = std::ranges::find(labels, labels[axis]) - labels.begin();
      if (size == 1) size = sizes[axis];
      if ((sizes[axis] != size && sizes[axis] != 1) || sizes[axis] != sizes[first])
        refuse("gives one letter two sizes");
      if (first < axis) value = take(value, {axis}, {call_->coordinates(sizes, first)});
      if (first < axis || sizes[axis] == 1) continue;
      kept.push_back(labels[axis]);
      shape.push_back(size);
    }
    factors_.push_back({reshape(value, shape), kept});
  }

  /// Whether the result, or a factor other than these two, has the label.
  [[nodiscard]] bool is_needed(std::int64_t label, std::size_t i, std::size_t j) const {
    for (std::size_t other = 0; other < factors_.size(); ++other)
      if (other != i && other != j && has(factors_[other].labels, label)) return true;
    return has(result_, label);
  }

  [[nodiscard]] Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const std::int64_t label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// With an axis for each of `labels`, of size 1 if the factor lacks it.
  [[nodiscard]] static Value arranged(const Factor& factor, const Labels& labels) {
    Shape order;
    Shape added;
    for (const std::int64_t label : labels) {
      const auto found = std::ranges::find(factor.labels, label);
      found == factor.labels.end() ? added.push_back(std::ssize(order) + std::ssize(added))
                                   : order.push_back(found - factor.labels.begin());
    }
    return unsqueeze(transpose(factor.value, order), added);
  }

  void sum_unneeded(std::size_t i) {
    Factor& factor = factors_[i];
    Shape axes = range(0, factor.value.rank());
    std::erase_if(axes, [&](std::int64_t axis) { return is_needed(factor.labels[axis], i, i); });
    factor.value = squeeze(reduce_sum(factor.value, axes), axes);
    std::erase_if(factor.labels, [&](std::int64_t label) { return !is_needed(label, i, i); });
  }

  [[nodiscard]] double product_size(std::size_t i, std::size_t j) const {
    double count = 1;
    for (const auto& [label, size] : sizes_)
      if ((has(factors_[i].labels, label) || has(factors_[j].labels, label)) && is_needed(label, i, j))
        count *= static_cast<double>(size);
    return count;
  }

  void multiply(std::size_t i, std::size_t j) {
    const Factor& a = factors_[i];
    const Factor& b = factors_[j];
    Labels batch;
    Labels rows;
    Labels inner;
    Labels columns;
    for (const std::int64_t label : a.labels)
      (!has(b.labels, label) ? rows : is_needed(label, i, j) ? batch : inner).push_back(label);
    std::ranges::copy_if(b.labels, std::back_inserter(columns),
                         [&](std::int64_t label) { return !has(a.labels, label); });
    const auto after_batch = [&](const Labels& first, const Labels& second) {
      Labels all = batch;
      for (const Labels* part : {&first, &second}) all.insert(all.end(), part->begin(), part->end());
      return all;
    };
    const auto matrix = [&](const Factor& factor, const Labels& first, const Labels& second) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {count_of(shape_of(first)), count_of(shape_of(second))});
      return reshape(arranged(factor, after_batch(first, second)), shape);
    };
    const Labels labels = after_batch(rows, columns);
    const Value left = inner.empty() ? arranged(a, labels) : matrix(a, rows, inner);
    const Value right = inner.empty() ? arranged(b, labels) : matrix(b, inner, columns);
    factors_[i] = {inner.empty() ? left * right : reshape(matmul(left, right), shape_of(labels)), labels};
    factors_.erase(factors_.begin() + static_cast<std::ptrdiff_t>(j));
  }

  const Call& call_;
  std::string equation_;
  std::vector<Factor> factors_;
  std::map<std::int64_t, std::int64_t> sizes_;
  std::map<std::int64_t, int> counts_;
  Labels result_;
};

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands, Operand::Here here) {
  constexpr std::size_t most = 32;
  const Operand first(operands.empty() ? Value() : operands[0], here);
  const Call call("einsum", {&first});
  if (operands.size() > most) call->refuse("it takes at most {} operands, not {}", most, operands.size());
  return Contraction(call, equation, operands).result();
}

}  // namespace kiln::graph

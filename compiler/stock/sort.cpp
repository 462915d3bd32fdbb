#include "compiler/kernels/sort.cpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(bool descending, const Element& element) {
  const auto key = [&](std::int64_t place) { return element.tensors[0][{element.at[0], place}]; };
  const auto is_less = [&](std::int64_t a, std::int64_t b) {
    return std::isnan(key(b)) ? !std::isnan(key(a)) : key(a) < key(b);
  };
  std::vector<std::int64_t> places(element.tensors[0].size(1));
  std::iota(places.begin(), places.end(), 0);
  const auto wanted = places.begin() + element.at[1];
  std::ranges::nth_element(places, wanted, [&](std::int64_t a, std::int64_t b) {
    return is_less(a, b) ? !descending : is_less(b, a) ? descending : a < b;
  });
  return element.output == 1 ? key(*wanted) : static_cast<double>(*wanted);
}

Kernel make(const Settings& settings) {
  const bool descending = settings["descending"] == "on";
  const std::int64_t top = whole_option("sort", settings, "top", INT32_MAX);
  Declaration declaration(fmt::format("sort(x[rows,cols], y[rows,{0}], index[rows,{0}])",
                                      top > 0 ? std::to_string(top) : "cols"));
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration["index"].dtype = int32;
  declaration.tolerance = 0;
  declaration.reference = [=](const Element& element) { return reference(descending, element); };
  const auto kernel = [=](In x, Out y, Out index) {
    require_equal(y.size(1), min(y.size(1), x.size(1)), "top must not exceed the length of a row");
    sort_rows(x, y, index, descending);
  };
  return jit(kernel, declaration);
}

const bool registered = register_stock({
    .name = "sort",
    .summary = "y = each row of x in stable order, or its first `top`; index = where each element stood",
    .options = {{"dtype", {"bf16", "fp16", "fp32", "tf32", "int32", "uint32", "int64"}},
                {"descending", {"off", "on"}},
                {"top", {"0"}}},
    .sizes = {{"rows", 64}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln

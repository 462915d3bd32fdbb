// Stands in for the compiler, so that tests can dictate candidates, estimates, spills and wrong results.
//
// Whatever the body, the kernel is c = a b (or c += a b if c is InOut) in fp32, with b and c row-major. The
// mock driver runs it. A schedule's `stages` picks its behaviour.
#pragma once

#include <map>
#include <vector>

#include "kiln/kernel.h"
#include "tests/fixtures.h"

namespace kiln::test {

template <Access Kind>
struct Parameter {
  static constexpr Access access = Kind;
  explicit Parameter(detail::Position /*position*/) {}
};
using In = Parameter<Access::in>;
using Out = Parameter<Access::out>;
using InOut = Parameter<Access::in_out>;

enum Stages : std::uint8_t {
  wrong_result = 6,
  small_stack = 7,
  large_stack = 8,
  refused_late = 9,
  bad_cuda = 10,
  racy = 11  ///< Every third run is wrong.
};

/// Sets the script, an empty cache and an empty file of records, for as long as it lives.
class Script {
 public:
  Script();
  ~Script();
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  /// The schedules that the planner knows, and its estimates.
  std::map<std::string, double> estimates{{"stages=2", 100}, {"stages=3", 110}, {"stages=4", 200}};
  /// The device's time by `stages`; 50 for the others.
  std::map<int, double> times;

  int racy_runs = 0;

  TemporaryFolder folder;
  Array a = Array::integers(fp32, {6, 4}, 3, 1);
  Array b = Array::integers(fp32, {4, 8}, 3, 2);
  Array c{fp32, {6, 8}};
  Kernel kernel = make();

  static Kernel make(const Declaration& declaration = "product(a[m,k], b[k,n], c[m,n])") {
    return jit([](In, In, Out) {}, declaration);
  }

  /// Compares `c` with the product of `left` and `b`.
  [[nodiscard]] bool is_product(const Array& left) const;

 private:
  Variable cache_{"KILN_CACHE_DIR", folder / "cache"};
  Variable records_{"KILN_RECORDS", folder / "records.json"};
};

double product_at(const HostArray& a, const HostArray& b, const Coordinates& at);

}  // namespace kiln::test

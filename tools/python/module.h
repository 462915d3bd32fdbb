// The parts of the extension kiln._core.
#pragma once

#include <nanobind/nanobind.h>

#include "kiln/kernel.h"

namespace kiln::python {

struct PlacedKernel {
  Kernel kernel;
  std::optional<Stream> stream;
};

void define_graph(nanobind::module_& parent);
void define_model(nanobind::module_& module);

}  // namespace kiln::python

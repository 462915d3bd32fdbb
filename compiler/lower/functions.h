// The functions of fp32 values, in their accurate and their fast forms.
#pragma once

#include "compiler/lower/code.h"

namespace kiln::compiler {

Value float_function(Code& code, MathFunction function, ArrayRef<Value> inputs);

}  // namespace kiln::compiler

#include "compiler/analysis/fingerprint.h"

#include <fmt/core.h>
#include <llvm/Support/xxhash.h>

namespace kiln::compiler {
namespace {

class Hasher {
 public:
  std::uint64_t hash(Operation& op, int depth) {
    std::string text;
    llvm::raw_string_ostream out(text);
    out << op.getName();
    // The launch's requirements follow from the rest, and their messages name the user's lines. An expected
    // extent changes nothing that the kernel computes, and the operands are all hashed.
    for (const mlir::NamedAttribute attribute : op.getAttrDictionary()) {
      const StringRef name = attribute.getName();
      if (name != "launch" && name != "operandSegmentSizes" && !name.starts_with("expect."))
        out << ' ' << attribute.getName() << '=' << attribute.getValue();
    }
    for (const Value operand : op.getOperands()) out << ' ' << values_.lookup(operand);
    for (const Type type : op.getResultTypes()) out << ' ' << type;
    for (mlir::Region& region : op.getRegions())
      for (Block& block : region) describe(block, depth + 1, out);
    const std::uint64_t whole = llvm::xxh3_64bits(text);
    for (const mlir::OpResult result : op.getResults()) values_[result] = whole + result.getResultNumber();
    return whole;
  }

 private:
  void describe(Block& block, int depth, llvm::raw_ostream& out) {
    out << " {";
    for (const BlockArgument argument : block.getArguments()) {
      out << ' ' << argument.getType();
      values_[argument] = (std::uint64_t{1} << 32) * depth + argument.getArgNumber();
    }
    for (Operation& op : block) {
      if (isa<tile::RequireOp>(op)) continue;
      const std::uint64_t own = hash(op, depth);
      if (op.use_empty()) out << ' ' << own;
    }
    out << " }";
  }

  llvm::DenseMap<Value, std::uint64_t> values_;
};

}  // namespace

std::string fingerprint_of(tile::KernelOp kernel) {
  return fmt::format("{:016x}", Hasher().hash(*kernel, 0));
}

}  // namespace kiln::compiler

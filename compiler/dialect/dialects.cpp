#include "compiler/dialect/dialects.h"

#include <mlir/IR/DialectImplementation.h>

// clang-format off
#include "generated/tile_dialect.cpp.inc"
#include "generated/sched_enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/tile_attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/tile_types.cpp.inc"
#define GET_OP_CLASSES
#include "generated/tile_ops.cpp.inc"
// clang-format on

namespace kiln::compiler {

void tile::TileDialect::initialize() {
  addAttributes<AxisAttr, PhaseAttr, TeamAttr, LoopAttr, MmaAttr, TransferAttr, MemoryAttr>();
  addTypes<TileType, ViewType>();
  addOperations<
#define GET_OP_LIST
#include "generated/tile_ops.cpp.inc"
      >();
}

Type tile::TileType::parse(mlir::AsmParser& parser) {
  SmallVector<StringAttr> axes;
  Type element;
  std::string text;
  const auto axis = [&] {
    std::string name;
    const auto parsed = parser.parseKeywordOrString(&name);
    axes.push_back(parser.getBuilder().getStringAttr(name));
    return parsed;
  };
  if (parser.parseLess() || parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square, axis) ||
      parser.parseComma() || parser.parseType(element) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseString(&text)) || parser.parseGreater()) {
    return {};
  }
  const auto layout = Layout::parse(text);
  if (!layout || (!layout->empty() &&
                  (layout->axes().size() != axes.size() ||
                   !llvm::all_of(axes, [&](StringAttr name) { return layout->find(name.strref()); })))) {
    parser.emitError(parser.getNameLoc(), "expected a layout of the tile's axes");
    return {};
  }
  return get(parser.getContext(), axes, element, *layout);
}

void tile::TileType::print(mlir::AsmPrinter& printer) const {
  printer << "<[";
  llvm::interleaveComma(getAxes(), printer, [&](StringAttr axis) { printer.printKeywordOrString(axis); });
  printer << "], " << getElement();
  if (!getLayout().empty()) printer << ", \"" << getLayout().str() << '"';
  printer << '>';
}

void register_dialects(mlir::DialectRegistry& registry) {
  registry.insert<tile::TileDialect, sched::SchedDialect, thread::ThreadDialect, arith::ArithDialect,
                  scf::SCFDialect>();
}

std::unique_ptr<mlir::MLIRContext> make_context() {
  mlir::DialectRegistry registry;
  register_dialects(registry);
  auto context = std::make_unique<mlir::MLIRContext>(registry, mlir::MLIRContext::Threading::DISABLED);
  context->loadAllAvailableDialects();
  return context;
}

}  // namespace kiln::compiler

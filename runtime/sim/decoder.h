// Turns one statement into an instruction. The function for an opcode takes the modifiers and operands that
// it understands, in order; whatever it leaves is refused, so nothing is ever ignored.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "runtime/sim/linker.h"

namespace kiln::sim {

class Decoder {
 public:
  using Names = std::initializer_list<std::string_view>;

  Decoder(Linker& owner, const Statement& statement, Origin& origin);
  Instruction decode();

  /// The opcode's first word.
  [[nodiscard]] std::string_view name() const { return name_; }
  bool take(std::string_view modifier);
  /// Whichever of these modifiers is present, or nothing.
  std::string_view take_any(Names modifiers);
  std::string_view require(Names modifiers);
  /// What follows `prefix` in the first modifier that starts with it and a digit, or nothing.
  std::string_view take_numbered(std::string_view prefix);
  std::optional<Type> optional_type();
  /// The next type, of at most 64 bits.
  Type type();
  Space space();
  std::optional<Rounding> rounding();
  /// Drops hints that only steer caches. True if a cache-policy operand follows the others.
  bool cache_hints();

  [[nodiscard]] std::size_t operands_left() const { return statement_.operands.size() - next_; }
  [[nodiscard]] const Operand& peek(std::size_t ahead = 0) const;
  const Operand& next();
  Row destination() { return destination(next()); }
  Row destination(const Operand& operand);
  /// `a` or `a|b`; the second is a scratch row if it is absent.
  std::pair<Row, Row> destination_pair();
  Row source(Type type = types::b32) { return source(next(), type); }
  Row source(const Operand& operand, Type type);
  /// A braced list, a lone operand, or the two halves of a 128-bit register. A `count` of 0 accepts any.
  std::vector<Row> destinations(std::size_t count);
  std::vector<Row> sources(std::size_t count, Type type = types::b32);
  Predicate predicate() { return predicate(next()); }
  [[nodiscard]] bool is_predicate(const Operand& operand);
  u64 immediate();
  Address address(Space space);
  /// `[map, {coordinates}]`
  std::pair<Address, std::vector<Row>> tensor_address();
  u32 label(const Operand& operand);
  /// Counts rows that the instruction reads as written too, for the check of registers in flight.
  void claim(const std::vector<Row>& rows);

  [[noreturn]] void refuse(std::string_view reason) const;
  [[noreturn]] void unsupported() const;

  /// Notes a decoded instruction of the form `d, a` or `d, a, b` for contraction, and fills in its rows.
  void note(Term term);

  [[nodiscard]] u32 scope() const { return statement_.scope; }

  Linker& linker;
  Instruction instruction;

 private:
  Predicate predicate(const Operand& operand);
  Address address_of(const Operand& base, Space space);
  std::optional<Row> wide_register(const Operand& operand);
  void check_count(std::size_t found, std::size_t wanted) const;

  const Statement& statement_;
  Origin& origin_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::size_t next_ = 0;
};

/// The function that decodes each opcode. A key may include leading modifiers; the longest key wins.
using Opcodes = std::map<std::string_view, void (*)(Decoder&)>;

void add_integer_opcodes(Opcodes& opcodes);
/// These apply only where a modifier names a floating-point type.
void add_float_opcodes(Opcodes& opcodes);
void add_video_opcodes(Opcodes& opcodes);
void add_conversion_opcodes(Opcodes& opcodes);
void add_control_opcodes(Opcodes& opcodes);
void add_lane_exchange_opcodes(Opcodes& opcodes);
void add_memory_opcodes(Opcodes& opcodes);
void add_barrier_opcodes(Opcodes& opcodes);
void add_mbarrier_opcodes(Opcodes& opcodes);
void add_async_copy_opcodes(Opcodes& opcodes);
void add_bulk_copy_opcodes(Opcodes& opcodes);
void add_warp_matrix_opcodes(Opcodes& opcodes);
void add_wmma_opcodes(Opcodes& opcodes);
void add_wgmma_opcodes(Opcodes& opcodes);
void add_tensor_memory_opcodes(Opcodes& opcodes);
void add_tcgen05_mma_opcodes(Opcodes& opcodes);
void add_launch_control_opcodes(Opcodes& opcodes);

}  // namespace kiln::sim

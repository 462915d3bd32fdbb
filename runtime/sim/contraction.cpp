// A register that may hold a product gets three more rows, which remember the factors and the `mul`. So a
// product reaches its sum along any path, and its other uses still see the rounded value.
#include "runtime/sim/contraction.h"

#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

struct Factors {
  Row left = 0;
  Row right = 0;
  Row maker = 0;  ///< The `mul`'s pc above its `flavour`; 0 while the register holds no product.
};

/// Equal for instructions that one fma can replace, and never 0.
u32 flavour(const Term& term) {
  return term.type.format.mantissa_bits << 8 | term.type.count << 1 | (term.flush ? 1 : 0);
}

u64 sign_bits(Type type) { return type.format.sign() | type.format.sign() << (type.count - 1) * type.bits; }

class Contraction {
 public:
  Contraction(Program& program, const std::map<u32, Term>& terms) : program_(program) {
    std::multimap<Row, Row> passes;
    std::vector<Row> pending;
    for (const auto& [pc, term] : terms) {
      if (term.kind == Term::product) pending.push_back(term.result);
      if (term.kind == Term::copy || term.kind == Term::negation)
        passes.emplace(term.sources[0], term.result);
    }
    while (!pending.empty()) {
      const Row row = pending.back();
      pending.pop_back();
      if (!factors_.emplace(row, Factors{program.registers, program.registers + 1, program.registers + 2})
               .second)
        continue;
      program.registers += 3;
      program.presets.push_back({factors_[row].maker, [](const Warp&, int) { return u64{0}; }});
      for (auto [pass, end] = passes.equal_range(row); pass != end; ++pass) pending.push_back(pass->second);
    }
  }

  void rewrite(u32 pc, const Term* term) {
    auto& run = program_.code[pc].run;
    if (term != nullptr && term->kind == Term::product) return remember(pc, *term);
    const bool passes = term != nullptr && (term->kind == Term::copy || term->kind == Term::negation);
    if (passes && factors_.contains(term->sources[0])) return pass_on(pc, *term);
    std::vector<Row> stale;
    for (const Row row : program_.origins[pc].writes) {
      if (const auto held = factors_of(row)) stale.push_back(held->maker);
    }
    if (!stale.empty()) {
      run = [stale, plain = std::move(run)](Warp& warp, Mask lanes) {
        for (const Row maker : stale) warp.fill(maker, lanes, 0);
        return plain(warp, lanes);
      };
    }
    if (term != nullptr && !passes) fuse(pc, *term);
  }

 private:
  [[nodiscard]] std::optional<Factors> factors_of(Row row) const {
    const auto found = factors_.find(row);
    return found != factors_.end() ? std::optional(found->second) : std::nullopt;
  }

  void remember(u32 pc, const Term& term) {
    auto& run = program_.code[pc].run;
    run = [to = factors_.at(term.result), from = term.sources, maker = u64{pc} << 32 | flavour(term),
           plain = std::move(run)](Warp& warp, Mask lanes) {
      for (const int lane : LanesOf(lanes)) {
        warp.write(to.left)[lane] = warp.read(from[0])[lane];
        warp.write(to.right)[lane] = warp.read(from[1])[lane];
        warp.write(to.maker)[lane] = maker;
      }
      return plain(warp, lanes);
    };
  }

  void pass_on(u32 pc, const Term& term) {
    auto& run = program_.code[pc].run;
    const bool negates = term.kind == Term::negation;
    run = [to = factors_.at(term.result), from = factors_.at(term.sources[0]),
           flip = negates ? sign_bits(term.type) : 0, wanted = flavour(term),
           plain = std::move(run)](Warp& warp, Mask lanes) {
      for (const int lane : LanesOf(lanes)) {
        const u64 maker = warp.read(from.maker)[lane];
        warp.write(to.left)[lane] = warp.read(from.left)[lane] ^ flip;
        warp.write(to.right)[lane] = warp.read(from.right)[lane];
        warp.write(to.maker)[lane] = flip == 0 || static_cast<u32>(maker) == wanted ? maker : 0;
      }
      return plain(warp, lanes);
    };
  }

  void fuse(u32 pc, const Term& term) {
    const std::array products{factors_of(term.sources[0]), factors_of(term.sources[1])};
    if (!products[0] && !products[1]) return;
    auto& run = program_.code[pc].run;
    const u64 salt = Dice::mix(program_.seed, pc);
    const std::array<u64, 2> flips{0, term.kind == Term::difference ? sign_bits(term.type) : 0};
    run = [=, wanted = flavour(term), plain = std::move(run)](Warp& warp, Mask lanes) {
      Lanes results{};
      Mask fused = 0;
      // Of two products, either may be the one that keeps its low bits.
      for (const u64 side : {salt & 1, ~salt & 1}) {
        const std::optional<Factors>& product = products[side];
        if (!product) continue;
        for (const int lane : LanesOf(lanes & ~fused)) {
          const u64 maker = warp.read(product->maker)[lane];
          // ptxas contracts far more often than not.
          if (static_cast<u32>(maker) != wanted || Dice::mix(salt, maker) % 4 == 0) continue;
          results[lane] =
              term.fused(warp.read(product->left)[lane] ^ flips[side], warp.read(product->right)[lane],
                         warp.read(term.sources[1 - side])[lane] ^ flips[1 - side]);
          fused |= Mask{1} << lane;
        }
      }
      const Flow flow = plain(warp, lanes);
      for (const int lane : LanesOf(fused)) warp.write(term.result)[lane] = results[lane];
      return flow;
    };
  }

  Program& program_;
  std::map<Row, Factors> factors_;
};

}  // namespace

void contract(Program& program, const std::map<u32, Term>& terms) {
  if (program.seed == 0) return;
  Contraction contraction(program, terms);
  for (u32 pc = 0; pc < program.code.size(); ++pc) {
    const auto term = terms.find(pc);
    contraction.rewrite(pc, term != terms.end() ? &term->second : nullptr);
  }
}

}  // namespace kiln::sim

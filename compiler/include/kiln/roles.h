// The explicit level: warps, register budgets and channels written by hand instead of chosen by a schedule.
// All roles run the kernel's loops; each runs only the statements that are given to it.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "kiln/tile.h"

namespace kiln {

/// Whole warpgroups that do one job. A role that a channel leads to computes, and any other only loads.
class Role {
 public:
  struct Budget {
    int warps = 4;
    int registers = 0;  ///< Per thread, set with `setmaxnreg`.
  };

  Role(std::string name, Budget budget, Here here = Here::current());

  /// Gives this role the statements of `body`.
  void operator()(const std::function<void()>& body, Here here = Here::current()) const;

 private:
  friend class Channel;
  std::string name_;
};

/// A ring of slots in shared memory, which `from` fills with loaded tiles and the MMAs of `to` read. A slot
/// is released when the last MMA that reads it has finished.
class Channel {
 public:
  Channel(std::string name, int slots, const Role& from, const Role& to, Here here = Here::current());
  /// Each of these roles receives every slot.
  Channel(std::string name, int slots, const Role& from, std::initializer_list<Role> to,
          Here here = Here::current());

  /// Waits for an empty slot and loads these tiles into it.
  void send(std::initializer_list<Operand> tiles, Here here = Here::current());

  /// Waits for the slot that was last sent, and gives its tiles.
  template <std::size_t Count>
  std::array<Tile, Count> receive(Here here = Here::current()) {
    const std::vector<Tile> sent = take(Count, here);
    std::array<Tile, Count> tiles;
    for (std::size_t i = 0; i < Count; ++i) tiles[i] = sent[i];
    return tiles;
  }

 private:
  std::vector<Tile> take(std::size_t count, const Here& here);

  std::string name_;
  int slots_;
  std::string from_;
  std::vector<std::string> to_;
  std::vector<std::string> waiting_;  ///< Those that have not yet received what was last sent.
  std::vector<Tile> sent_;
};

}  // namespace kiln

// A batch of images as the matrix of a convolution, without making that matrix.
#pragma once

#include <array>

#include "kiln/language.h"

namespace kiln {

/// A window that slides over an image. Each pair is (rows, columns).
struct Window2d {
  std::array<int, 2> size{1, 1};
  std::array<int, 2> stride{1, 1};
  std::array<int, 2> padding{0, 0};  ///< On both sides.
  std::array<int, 2> dilation{1, 1};

  /// How many places it takes down (`side` 0) or across (1) an image that is `extent` long on that side.
  [[nodiscard]] Tile places(int side, const Operand& extent) const;
};

/// What a window sees in each of a tile of its places.
class Patches {
 public:
  /// Loads these channels of the pixel at (`row`, `column`) in the window. Padding reads the tensor's fill.
  Tile operator()(const Operand& row, const Operand& column, const Operand& channels) const;

 private:
  friend Patches im2col(const In& images, const Axis& places, const Window2d& window, Here here);
  Patches(In images, const Window2d& window) : images_(std::move(images)), window_(window) {}

  In images_;
  Window2d window_;
  Tile image_;
  std::array<Tile, 2> corner_;
};

/// `images` is [batch, rows, columns, channels]. `places` counts the window's places across, then down, then
/// from image to image.
Patches im2col(const In& images, const Axis& places, const Window2d& window, Here here = Here::current());

}  // namespace kiln

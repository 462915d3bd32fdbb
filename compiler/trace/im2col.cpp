// im2col is a gather. A mark on its indices lets `Im2col::of` give it to TMA.
#include "kiln/im2col.h"

#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using compiler::Tracer;

void check_window(const Tracer& tracer, const Window2d& window) {
  constexpr int largest = 1 << 14;  // Beside any size, a padded coordinate still fits int32.
  const auto check_pair = [&](std::string_view name, const std::array<int, 2>& pair, int least) {
    if (std::ranges::min(pair) >= least && std::ranges::max(pair) <= largest) return;
    tracer.refuse(fmt::format("a window's {} cannot be {}x{}; each side takes {} to {}", name, pair[0],
                              pair[1], least, largest));
  };
  check_pair("size", window.size, 1);
  check_pair("stride", window.stride, 1);
  check_pair("padding", window.padding, 0);
  check_pair("dilation", window.dilation, 1);
}

/// How far the window's last corner may lie past the image's last pixel.
int overhang(const Window2d& window, int side) {
  return window.padding[side] - ((window.size[side] - 1) * window.dilation[side]);
}

}  // namespace

Tile Window2d::places(int side, const Operand& extent) const {
  Tracer& tracer = Tracer::at(extent.here());
  check_window(tracer, *this);
  if (side != 0 && side != 1) tracer.refuse(fmt::format("places: a window has sides 0 and 1, not {}", side));
  const compiler::Int length(tracer.builder(), tracer.integer(extent, "an image's side"));
  const compiler::Int room = length + (padding[side] + overhang(*this, side) + stride[side] - 1);
  return tracer.make({(max(room, compiler::Int(0)) / stride[side]).value(tracer.builder())});
}

Patches im2col(const In& images, const Axis& places, const Window2d& window, Here here) {
  Tracer& tracer = Tracer::at(here);
  if (images.rank() != 4) {
    tracer.refuse(fmt::format(
        "im2col: it takes a tensor [batch, rows, columns, channels], not one of rank {}", images.rank()));
  }
  const auto line = [&](const Tile& tile) { return Operand(tile, here); };
  const Tile rows = window.places(0, line(images.size(1, here)));
  const Tile columns = window.places(1, line(images.size(2, here)));
  tracer.require(line(min(line(min(line(rows), columns)), 1)), 1,
                 "im2col: the window is larger than the padded image");

  const Tile place(places, here);
  const Tile row = line(place) / columns;
  const std::array position{line(row) % rows, line(place) % columns};
  Patches patches(images, window);
  patches.image_ = line(row) / rows;
  for (const int side : {0, 1})
    patches.corner_[side] = line(line(position[side]) * window.stride[side]) - window.padding[side];
  return patches;
}

Tile Patches::operator()(const Operand& row, const Operand& column, const Operand& channels) const {
  Tracer& tracer = Tracer::at(row.here());
  const auto line = [&](const Tile& tile) { return Operand(tile, row.here()); };
  const std::array taps{&row, &column};
  std::array<Tile, 2> pixel;
  for (const int side : {0, 1}) {
    pixel[side] = line(corner_[side]) + (*taps[side] * window_.dilation[side]);
    auto sum = tracer.read(pixel[side]).value.getDefiningOp<compiler::tile::MapOp>();
    const std::optional<std::int64_t> last = tracer.largest(*taps[side]);
    if (!sum || !last) continue;
    const int reach = static_cast<int>(std::min<std::int64_t>(*last * window_.dilation[side], INT32_MAX));
    sum->setAttr("im2col",
                 tracer.builder().getDenseI32ArrayAttr(
                     {window_.stride[side], -window_.padding[side], overhang(window_, side), reach}));
  }
  return images_(line(image_), pixel[0], pixel[1], channels);
}

}  // namespace kiln

// The gradient of 3 x 3 weights as 36 matrix products, of input channels by tiles with tiles by
// output channels.
#include <cstring>

#include "operators/winograd.hpp"

namespace backplane::cpu {
namespace {

/// The most channels of each side in an item, and the tiles that it transforms at once.
constexpr Index most_channels = 64;
constexpr Index tiles_at_once = 32;
/// Layers with few channels are also cut along the tiles, to have about this many items.
constexpr Index wanted_items = 16;

/// The body of the step. An item sums a part of the tiles for a block of the weights.
class WeightGradient {
 public:
  WeightGradient(Schedule& schedule, const View& x, const View& dy, const Window& window)
      : x_(contiguous_along(schedule, x, 1)),
        dy_(contiguous_along(schedule, dy, 1)),
        window_(window),
        tiles_(dy.shape),
        input_blocks_(divide_up(x.shape[1], most_channels)),
        output_blocks_(divide_up(dy.shape[1], most_channels)),
        parts_(std::min(divide_up(wanted_items, input_blocks_ * output_blocks_),
                        divide_up(tiles_.count(), 2 * tiles_at_once))),
        rows_(divide_up(x.shape[1], input_blocks_)),
        columns_(round_up(divide_up(dy.shape[1], output_blocks_), 16)),
        partial_(schedule.allocate(BP_F32, {parts_, 3, 3, x.shape[1], dy.shape[1]})),
        inputs_(workspace_.add<float>(winograd_points * inputs_step())),
        outputs_(workspace_.add<float>(winograd_points * outputs_step())),
        sums_(workspace_.add<float>(winograd_points * sums_step())) {}

  View add_to(Schedule& schedule) const {
    schedule.add("Winograd weight gradient", {x_, dy_, partial_},
                 parts_ * input_blocks_ * output_blocks_, *this, workspace_);
    const View total = reduce(schedule, BP_OP_REDUCE_SUM, partial_, {0});
    return total.reshaped(Ints(total.shape).subspan(1))->transposed({3, 2, 0, 1});
  }

  void operator()(const Frame& frame, Index item) const {
    const Index part = item / output_blocks_ / input_blocks_;
    const Range inputs = share(x_.shape[1], input_blocks_, item / output_blocks_ % input_blocks_);
    const Range outputs = chunk(dy_.shape[1], columns_, item % output_blocks_);
    const Range tiles = share(tiles_.count(), parts_, part);
    if (outputs.size() % vector_lanes != 0) {
      std::memset(outputs_.in(frame), 0, winograd_points * outputs_step() * sizeof(float));
    }
    for (Index first = tiles.begin; first < tiles.end; first += tiles_at_once) {
      accumulate(frame, {first, std::min(first + tiles_at_once, tiles.end)}, inputs, outputs,
                 first == tiles.begin);
    }
    for (Index row = 0; row < inputs.size(); ++row) {
      const Index offset =
          part * partial_.strides[0] + (inputs.begin + row) * partial_.strides[3] + outputs.begin;
      winograd_tap_gradients(frame.at<float>(partial_, offset), partial_.strides[2],
                             sums_.in(frame) + row * columns_, sums_step(), outputs.size());
    }
  }

 private:
  Index input_pitch() const { return round_up(rows_, 16); }
  Index inputs_step() const { return tiles_at_once * input_pitch() + winograd_skew; }
  Index outputs_step() const { return tiles_at_once * columns_ + winograd_skew; }
  Index sums_step() const { return rows_ * columns_ + winograd_skew; }

  void accumulate(const Frame& frame, Range tiles, Range inputs, Range outputs,
                  bool is_first) const {
    for (Index i = 0; i < tiles.size(); ++i) {
      const Square<winograd_patch> patch(frame, x_, tiles_.input_corner(tiles.begin + i, window_),
                                         inputs.begin);
      const Square<winograd_tile> tile(frame, dy_, tiles_.corner(tiles.begin + i), outputs.begin);
      winograd_input(inputs_.in(frame) + i * input_pitch(), inputs_step(), patch.pixels,
                     inputs.size());
      winograd_output_gradient(outputs_.in(frame) + i * columns_, outputs_step(), tile.pixels,
                               outputs.size());
    }
    Index a_rows[most_channels], c_rows[most_channels];
    for (Index row = 0; row < inputs.size(); ++row) {
      a_rows[row] = row;
      c_rows[row] = row * columns_;
    }
    const Run run{0, tiles.size()};
    Block block;
    block.rows = inputs.size();
    block.columns = round_up(outputs.size(), vector_lanes);
    block.a_rows = a_rows;
    block.runs = {&run, 1};
    block.a_step = input_pitch();
    block.b_step = columns_;
    block.b_panel = panel_width;
    block.c_rows = c_rows;
    for (Index point = 0; point < winograd_points; ++point) {
      block.a = inputs_.in(frame) + point * inputs_step();
      block.b = outputs_.in(frame) + point * outputs_step();
      block.c = sums_.in(frame) + point * sums_step();
      block.addend = is_first ? nullptr : block.c;
      multiply_floats(block);
    }
  }

  View x_, dy_;
  Window window_;
  Tiles tiles_;
  Index input_blocks_, output_blocks_, parts_, rows_, columns_;
  View partial_;
  Workspace workspace_;
  Workspace::Array<float> inputs_, outputs_, sums_;
};

}  // namespace

View winograd_weight_gradient(Schedule& schedule, const View& x, const View& dy,
                              const Window& window) {
  if (!suits_winograd(x.element, window) || std::min(x.shape[1], dy.shape[1]) < 24) return {};
  // With the transforms, a tile costs as much as eight pixels do in the direct way.
  const Index tiles = Tiles(dy.shape).count();
  if (8 * (tiles + 8) > dy.count() / dy.shape[1]) return {};
  return WeightGradient(schedule, x, dy, window).add_to(schedule);
}

}  // namespace backplane::cpu

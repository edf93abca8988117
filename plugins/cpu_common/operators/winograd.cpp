// A 3 x 3 convolution as 36 matrix products, of tiles by input channels with input by output
// channels. Of the two transformed sides, the smaller is made once by a step of its own, and the
// larger a block at a time, right before it is used. Transformed weights are never kept: they
// would take four times the memory, and reading them takes longer than making them.
#include "operators/winograd.hpp"

namespace backplane::cpu {
namespace {

constexpr Index most_tiles = 11 * Index{tile_rows};

class Winograd {
 public:
  Winograd(Schedule& schedule, const Convolution& convolution)
      : c_(convolution),
        inputs_(c_.x.shape[1]),
        outputs_(c_.y.shape[1]),
        grid_(c_.y.shape),
        tiles_(grid_.count()),
        shares_weights_(tiles_ > outputs_) {
    choose_blocks(schedule.threads());
    c_.x = contiguous_along(schedule, c_.x, 1);
    const View& w = c_.w;
    weights_ = schedule.pack(
        w, {w.element_size(), w.offset, {}, w.axes(2, 5), outputs_, w.strides[1], width_});
    if (shares_weights_) {
      shared_ = schedule.allocate(BP_F32, {panels_, depth_blocks_, weights_size()});
      own_ = workspace_.add<float>(depth_blocks_ * inputs_size());
    } else {
      shared_ = schedule.allocate(BP_F32, {tile_blocks_, depth_blocks_, inputs_size()});
      own_ = workspace_.add<float>(weights_size());
    }
    sums_ = workspace_.add<float>(winograd_points * sums_step());
  }

  void add_to(Schedule& schedule) const {
    if (shares_weights_) {
      schedule.add("Winograd weights", {weights_, shared_}, panels_ * depth_blocks_,
                   [*this](const Frame& frame, Index item) {
                     transform_weights(frame, item / depth_blocks_, item % depth_blocks_,
                                       frame.at<float>(shared_, item * weights_size()));
                   });
    } else {
      schedule.add("Winograd inputs", {c_.x, shared_}, tile_blocks_ * block_tiles_,
                   [*this](const Frame& frame, Index item) {
                     const Index block = item / block_tiles_, row = item % block_tiles_;
                     if (row >= tiles_of(block).size()) return;
                     transform_input(frame, block, row,
                                     frame.at<float>(shared_, block * shared_.strides[0]));
                   });
    }
    const View& read = shares_weights_ ? c_.x : weights_;
    schedule.add("Winograd convolution",
                 {read, shared_, c_.y, c_.epilogue.bias, c_.epilogue.residual},
                 tile_blocks_ * (shares_weights_ ? 1 : panels_), *this, workspace_);
    allow_overwrite_of_residual(schedule, c_.epilogue, c_.y, {read});
  }

  void operator()(const Frame& frame, Index item) const {
    if (shares_weights_) {
      float* inputs = own_.in(frame);
      for (Index row = 0; row < tiles_of(item).size(); ++row) {
        transform_input(frame, item, row, inputs);
      }
      for (Index panel = 0; panel < panels_; ++panel) compute(frame, item, panel, inputs);
    } else {
      const Index block = item / panels_;
      compute(frame, block, item % panels_, frame.at<float>(shared_, block * shared_.strides[0]));
    }
  }

 private:
  void choose_blocks(Index threads) {
    // Threads that share a panel all transform its weights, so narrower panels come first.
    width_ = std::min(panel_width, round_up(outputs_, 16));
    if (!shares_weights_ && width_ == 64 && outputs_ < threads * width_) width_ /= 2;
    panels_ = divide_up(outputs_, width_);
    // A block of weights that is made on the spot shares the second-level cache with the sums.
    const bool is_roomy = shares_weights_ || (panel_width <= 16 && tiles_ <= most_tiles);
    depth_blocks_ = divide_up(inputs_, is_roomy ? winograd_channels : winograd_channels / 2);
    block_depth_ = round_up(divide_up(inputs_, depth_blocks_), 16);
    depth_blocks_ = divide_up(inputs_, block_depth_);
    tile_blocks_ = divide_up(tiles_, shares_weights_ ? 6 * Index{tile_rows} : most_tiles);
    const Index per_block = shares_weights_ ? 1 : panels_;
    while (tile_blocks_ * per_block < 4 * threads && tile_blocks_ * per_block % threads != 0 &&
           tiles_ / (tile_blocks_ + 1) >= tile_rows - 1) {
      ++tile_blocks_;
    }
    block_tiles_ = divide_up(tiles_, tile_blocks_);
  }

  Range tiles_of(Index block) const { return share(tiles_, tile_blocks_, block); }
  Range depth_of(Index block) const { return chunk(inputs_, block_depth_, block); }

  // A block of each side has a matrix for each point.
  Index inputs_step() const { return block_tiles_ * block_depth_ + winograd_skew; }
  Index weights_step() const { return block_depth_ * width_ + winograd_skew; }
  Index sums_step() const { return block_tiles_ * width_ + winograd_skew; }
  Index inputs_size() const { return winograd_points * inputs_step(); }
  Index weights_size() const { return winograd_points * weights_step(); }

  void transform_input(const Frame& frame, Index block, Index row, float* inputs) const {
    const Tiles::Corner corner = grid_.input_corner(tiles_of(block).begin + row, c_.window);
    for (Index part = 0; part < depth_blocks_; ++part) {
      const Range depth = depth_of(part);
      winograd_input(inputs + part * inputs_size() + row * block_depth_, inputs_step(),
                     Square<winograd_patch>(frame, c_.x, corner, depth.begin).pixels, depth.size());
    }
  }

  const float* taps_of(const Frame& frame, Index panel, Index part) const {
    return frame.at<float>(weights_, (panel * inputs_ + part * block_depth_) * 9 * width_);
  }

  void transform_weights(const Frame& frame, Index panel, Index part, float* target) const {
    winograd_weights(target, weights_step(), taps_of(frame, panel, part), depth_of(part).size(),
                     width_);
  }

  /// Adds the products of one block of the depth to the sums.
  void multiply(const Frame& frame, Block& block, Index panel, Index part,
                const float* inputs) const {
    const Index index = panel * depth_blocks_ + part,
                next = (index + 1) % (panels_ * depth_blocks_);
    const float* weights = own_.in(frame);
    const float* next_taps = nullptr;
    if (shares_weights_) {
      weights = frame.at<float>(shared_, index * weights_size());
    } else {
      transform_weights(frame, panel, part, own_.in(frame));
      next_taps = taps_of(frame, next / depth_blocks_, next % depth_blocks_);
    }
    const Run run{0, depth_of(part).size()};
    block.runs = {&run, 1};
    for (Index point = 0; point < winograd_points; ++point) {
      block.a = inputs + part * inputs_size() + point * inputs_step();
      block.b = weights + point * weights_step();
      block.c = sums_.in(frame) + point * sums_step();
      block.addend = part > 0 ? block.c : nullptr;
      // Each product fetches the next one's weights, or its share of the next block's taps.
      block.next_b = shares_weights_ ? weights + (point + 1) * weights_step()
                                     : next_taps + point * block_depth_ / 4 * width_;
      multiply_floats(block);
    }
  }

  void compute(const Frame& frame, Index tile_block, Index panel, const float* inputs) const {
    const Range tiles = tiles_of(tile_block), channels = chunk(outputs_, width_, panel);
    Index input_rows[most_tiles], sum_rows[most_tiles];
    for (Index row = 0; row < tiles.size(); ++row) {
      input_rows[row] = row * block_depth_;
      sum_rows[row] = row * width_;
    }
    Block block;
    block.rows = tiles.size();
    block.columns = round_up(channels.size(), vector_lanes);
    block.a_rows = input_rows;
    block.b_step = width_;
    block.c_rows = sum_rows;
    for (Index part = 0; part < depth_blocks_; ++part) multiply(frame, block, panel, part, inputs);

    const View& y = c_.y;
    for (Index row = 0; row < tiles.size(); ++row) {
      const Tiles::Corner corner = grid_.corner(tiles.begin + row);
      const Index offset =
          corner.sample * y.strides[0] + corner.row * y.strides[2] + corner.column * y.strides[3];
      winograd_output(c_.destination(frame, offset, channels), {y.strides[2], y.strides[3]},
                      static_cast<int>(std::min<Index>(y.shape[2] - corner.row, winograd_tile)),
                      static_cast<int>(std::min<Index>(y.shape[3] - corner.column, winograd_tile)),
                      sums_.in(frame) + sum_rows[row], sums_step());
    }
  }

  Convolution c_;
  Index inputs_, outputs_;
  Tiles grid_;
  Index tiles_;
  bool shares_weights_;
  Index width_, panels_, depth_blocks_, block_depth_, tile_blocks_, block_tiles_;
  View weights_, shared_;
  Workspace workspace_;
  Workspace::Array<float> own_, sums_;
};

/// Compares the work of both ways, in multiplications or what takes as long.
bool pays_off(const Convolution& convolution) {
  const Shape& y = convolution.y.shape;
  const auto inputs = static_cast<double>(convolution.x.shape[1]);
  const auto outputs = static_cast<double>(round_up(y[1], vector_lanes));
  const auto tiles = static_cast<double>(Tiles(y).count());
  const double direct = static_cast<double>(y[0] * y[2] * y[3]) * 9 * inputs * outputs;
  const double products = (tiles + 4) * winograd_points * (inputs + 12) * outputs;
  return products + 300 * tiles * (inputs + outputs) < 0.9 * direct;
}

}  // namespace

bool try_winograd(Schedule& schedule, const Convolution& convolution) {
  const bool fits =
      convolution.w.shape[0] == 1 && suits_winograd(convolution.w.element, convolution.window);
  if (!fits || !pays_off(convolution)) return false;
  Winograd(schedule, convolution).add_to(schedule);
  return true;
}

}  // namespace backplane::cpu

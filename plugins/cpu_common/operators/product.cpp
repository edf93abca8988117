#include "operators/product.hpp"

#include <unistd.h>

#include "scalar/scalar.hpp"

namespace backplane::cpu {
namespace {

/// The longest sum that a tile takes at once. Its rows of `a` then fit the first-level cache.
constexpr Index deepest_block = 1024;
constexpr Index tallest_block = 80 * Index{tile_rows};
/// The fewest multiplications that are worth handing to another thread.
constexpr Index least_work = 1 << 17;

/// With no more rows than this, packing `b` in every run costs more than it saves.
constexpr Index few_rows = 3 * Index{tile_rows};

/// A product's right side as a kernel reads it.
struct RightSide {
  Multiply multiply;
  View view;
  Axes batch;
  Index step;
  Index panel;
  Index deepest;  ///< The depth of a block that suits it.
  Index rows_per_step = 1;
};

RightSide packed_right_side(Schedule& schedule, const Product& product) {
  const bool is_contiguous = product.a_depth.run_stride() == 1;
  const bool may_narrow = schedule.precision() == BP_PRECISION_BF16 && is_contiguous &&
                          product.b.element == BP_F32 && schedule.is_constant(product.b);
  const Multiply narrow = may_narrow ? find_multiply_pairs(product.a_rows.count()) : nullptr;
  Packing packing{.element_size = product.b.element_size(),
                  .offset = product.b.offset,
                  .batch = {},
                  .depth = product.b_depth,
                  .columns = product.columns,
                  .column_stride = product.b_column_stride,
                  .width = std::min(panel_width, round_up(product.columns, 16)),
                  .in_pairs = narrow != nullptr};
  // A matrix that is broadcast over the batch is packed once.
  const Shape &extents = product.b_batch.extents(), &strides = product.b_batch.strides();
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (strides[i] != 0) packing.batch.append(extents[i], strides[i]);
  }
  RightSide b{find_multiply(product.b.element),
              schedule.pack(product.b, packing),
              {},
              packing.width,
              packing.panel_size(),
              product.a_depth.run_stride() >= far_step ? deepest_far : deepest_block};
  Index stride = packing.batch.count() * packing.matrix_size();
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (strides[i] != 0) stride /= extents[i];
    b.batch.append(extents[i], strides[i] != 0 ? stride : 0);
  }
  if (narrow != nullptr) {
    b.multiply = narrow;
    b.deepest = deepest_pairs;
    b.rows_per_step = 2;
  }
  return b;
}

RightSide right_side(Schedule& schedule, const Product& product) {
  const Axes& depth = product.b_depth;
  if (product.b.element == BP_F32 && depth.run_length() == depth.count()) {
    if (product.columns == 1 && depth.run_stride() == 1 && product.a_depth.run_stride() == 1) {
      return {multiply_by_column, product.b, product.b_batch, 1, 0, 16 * deepest_block};
    }
    if (product.b_column_stride == 1 && product.columns % vector_lanes == 0 &&
        product.a_rows.count() <= few_rows && !schedule.is_constant(product.b)) {
      // Few rows of `b` at a time, since each is a stream of its own for the hardware to follow.
      const Index deepest = product.columns <= 128 ? deepest_block : 16;
      return {multiply_floats,    product.b,   product.b_batch,
              depth.run_stride(), panel_width, deepest};
    }
  }
  return packed_right_side(schedule, product);
}

/// How one product of the batch is cut into blocks. The depth is cut by the shapes alone, so that
/// results do not depend on the number of threads.
struct Blocking {
  Index depth;
  Index rows;
  Index columns;
};

/// The elements of `b` in a block. If the block's part of `a` stays in the second-level cache, few
/// will do, and the first block, which nothing fetches ahead, is soon there. Else `a` is read anew
/// for each block, which takes a quarter of that cache.
Index block_elements(Index elements_of_a) {
  static const Index cache =
      std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 19, 1 << 21) / Index{sizeof(float)};
  return elements_of_a <= cache / 2 ? 32768 : cache / 4;
}

Index even_part(Index count, Index most, Index multiple) {
  return round_up(divide_up(count, divide_up(count, most)), multiple);
}

Blocking choose_blocking(const Product& product, const RightSide& b, Index threads) {
  const Index batch = product.c_batch.count(), rows = product.a_rows.count();
  const Index depth = product.a_depth.count(), columns = product.columns;
  Blocking size{};
  size.depth = even_part(depth, b.deepest, 4);
  size.rows = even_part(rows, tallest_block, tile_rows);
  const Index panels =
      block_elements(size.rows * size.depth) * b.rows_per_step / size.depth / panel_width;
  size.columns = even_part(columns, std::max<Index>(panels, 1) * panel_width, panel_width);
  // While each thread has rows enough to repay reading all of `b`, it keeps to the same ones from
  // step to step, and finds them in its own cache.
  if (batch == 1 && rows >= 32 * threads) {
    size.rows = divide_up(rows, round_up(divide_up(rows, tallest_block), threads));
  }
  while (threads > 1 && size.rows * size.columns * depth > 2 * least_work) {
    const Index blocks = batch * divide_up(rows, size.rows) * divide_up(columns, size.columns);
    if (blocks >= 8 * threads || (blocks >= 4 * threads && blocks % threads == 0)) break;
    if (size.columns > panel_width && 2 * size.columns >= size.rows) {
      size.columns = round_up(size.columns / 2, panel_width);
    } else if (size.rows > 2 * Index{tile_rows}) {
      size.rows = divide_up(size.rows, 2);
    } else {
      break;
    }
  }
  return size;
}

/// A row times a matrix whose columns are contiguous is, transposed, a matrix times a column.
void turn_if_better(const Schedule& schedule, Product& p) {
  const bool suits = p.c.element == BP_F32 && p.a_rows.count() == 1 && p.columns > 1 &&
                     p.a_depth == Axes(p.a_depth.count(), 1) && p.b_depth == p.a_depth &&
                     !schedule.is_constant(p.b) && !(p.epilogue.bias && p.epilogue.residual);
  // Each element has a bias of its own then, which can stand in for a residual.
  if (!suits || (p.epilogue.bias && p.c_batch.count() > 1)) return;
  if (p.epilogue.bias) std::swap(p.epilogue.bias, p.epilogue.residual);
  std::swap(p.a, p.b);
  std::swap(p.a_batch, p.b_batch);
  p.a_rows = {p.columns, p.b_column_stride};
  p.c_rows = {p.columns, 1};
  p.columns = 1;
}

/// The body of a product's step. An item is a run of blocks of the result.
class BlockedProduct {
 public:
  BlockedProduct(Schedule& schedule, const Product& product)
      : p_(product),
        b_(right_side(schedule, product)),
        rows_(product.a_rows.count()),
        depth_(product.a_depth.count()),
        size_(choose_blocking(product, b_, schedule.threads())),
        row_blocks_(divide_up(rows_, size_.rows)),
        column_blocks_(divide_up(product.columns, size_.columns)),
        blocks_(product.c_batch.count() * row_blocks_ * column_blocks_),
        grain_(choose_grain(schedule.threads())),
        a_rows_(workspace_.add<Index>(size_.rows)),
        c_rows_(workspace_.add<Index>(size_.rows)),
        runs_(workspace_.add<Run>(size_.depth / product.a_depth.run_length() + 2)) {}

  void add_to(Schedule& schedule, const char* label) const {
    const View& residual = p_.epilogue.residual;
    schedule.add(label, {p_.a, b_.view, p_.c, p_.epilogue.bias, residual},
                 divide_up(blocks_, grain_), *this, workspace_);
    allow_overwrite_of_residual(schedule, p_.epilogue, p_.c, {p_.a, b_.view});
  }

  void operator()(const Frame& frame, Index item) const {
    const Range own = chunk(blocks_, grain_, item);
    // Neighbouring blocks use the same rows of `a`, so each part of the depth serves all in turn.
    for (Index part = 0; part * size_.depth < depth_; ++part) {
      const Range depth = chunk(depth_, size_.depth, part);
      const Span<const Run> runs = list_runs(depth, runs_.in(frame));
      for (Index index = own.begin; index < own.end; ++index) {
        const bool wraps = index + 1 == own.end && depth.end < depth_;
        const Index next = wraps ? own.begin : index + 1;
        const Index next_k = wraps ? depth.end : (next < own.end ? depth.begin : 0);
        const bool fetches = next < blocks_ && b_.step <= panel_width;
        compute(frame, index, depth, runs, fetches ? panels_of(frame, next, next_k) : nullptr);
      }
    }
  }

 private:
  Index choose_grain(Index threads) const {
    const Index worthwhile = divide_up(least_work, size_.rows * size_.columns * depth_);
    return std::max(worthwhile, std::min<Index>(blocks_ / (16 * threads), 16));
  }

  Index matrix_of(Index index) const { return index / column_blocks_ / row_blocks_; }
  Range columns_of(Index index) const {
    return chunk(p_.columns, size_.columns, index % column_blocks_);
  }
  const std::byte* panels_of(const Frame& frame, Index index, Index k) const {
    return frame.at(b_.view, b_.batch.offset(matrix_of(index)) +
                                 columns_of(index).begin / panel_width * b_.panel +
                                 k / b_.rows_per_step * b_.step);
  }

  Span<const Run> list_runs(Range depth, Run* runs) const {
    const Index length = p_.a_depth.run_length();
    std::size_t count = 0;
    for (Index k = depth.begin; k < depth.end; k += runs[count++].length) {
      runs[count] = {p_.a_depth.offset(k), std::min(depth.end - k, length - k % length)};
    }
    return {runs, count};
  }

  void compute(const Frame& frame, Index index, Range depth, Span<const Run> runs,
               const void* next_b) const {
    const Index matrix = matrix_of(index);
    const Range rows = chunk(rows_, size_.rows, index / column_blocks_ % row_blocks_);
    const Range columns = columns_of(index);
    p_.a_rows.list_offsets(rows, a_rows_.in(frame));
    p_.c_rows.list_offsets(rows, c_rows_.in(frame));
    const Index corner = p_.c_batch.offset(matrix) + columns.begin;

    Block block;
    block.rows = rows.size();
    block.columns = columns.size();
    block.a = frame.at(p_.a, p_.a_batch.offset(matrix));
    block.a_rows = a_rows_.in(frame);
    block.a_step = p_.a_depth.run_stride();
    block.b_step = b_.step;
    block.b_panel = b_.panel;
    block.c = frame.at(p_.c, corner);
    block.c_rows = c_rows_.in(frame);
    block.runs = runs;
    block.b = panels_of(frame, index, depth.begin);
    block.next_b = next_b;
    if (depth.begin == 0) {
      block.addend = frame.optional(p_.epilogue.residual, corner);
      block.bias = frame.optional(p_.epilogue.bias, matrix * p_.bias_stride + columns.begin);
    } else {
      block.addend = block.c;
    }
    if (depth.end == depth_) block.activation = p_.epilogue.activation;
    b_.multiply(block);
  }

  Product p_;
  RightSide b_;
  Index rows_, depth_;
  Blocking size_;
  Index row_blocks_, column_blocks_, blocks_, grain_;
  Workspace workspace_;
  Workspace::Array<Index> a_rows_, c_rows_;
  Workspace::Array<Run> runs_;
};

}  // namespace

void allow_overwrite_of_residual(Schedule& schedule, const Epilogue& epilogue, const View& result,
                                 Span<const View> operands) {
  const View& residual = epilogue.residual;
  const auto overlaps = [&](const View& other) { return other.storage == residual.storage; };
  if (residual && !overlaps(epilogue.bias) &&
      std::none_of(operands.begin(), operands.end(), overlaps)) {
    schedule.allow_overwrite(residual, result);
  }
}

void add_product(Schedule& schedule, const char* label, const Product& product) {
  BlockedProduct(schedule, product).add_to(schedule, label);
}

void multiply_matrices(Schedule& schedule, const View& a, const View& b, const View& c,
                       const Epilogue& epilogue) {
  const std::size_t rows = c.rank() - 2, columns = c.rank() - 1;
  const auto over_batch = [&](const View& view) {
    Shape shape = c.shape;
    shape[rows] = view.shape[view.rank() - 2];
    shape[columns] = view.shape.back();
    return view.broadcast(shape);
  };
  Product product;
  product.a = over_batch(a);
  product.b = over_batch(b);
  product.c = c;
  // Products that share their right side are one product with more rows.
  std::size_t batch = rows;
  while (batch > 0 && product.b.strides[batch - 1] == 0) --batch;
  product.a_batch = product.a.axes(0, batch);
  product.a_rows = product.a.axes(batch, columns);
  product.a_depth = product.a.axes(columns, c.rank());
  product.b_batch = product.b.axes(0, batch);
  product.b_depth = product.b.axes(rows, columns);
  product.b_column_stride = product.b.strides[columns];
  product.c_batch = c.axes(0, batch);
  product.c_rows = c.axes(batch, columns);
  product.columns = c.shape[columns];
  product.epilogue = epilogue;
  turn_if_better(schedule, product);
  add_product(schedule, "matrix product", product);
}

}  // namespace backplane::cpu

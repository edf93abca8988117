#include "operators/product.hpp"

#include "scalar/scalar.hpp"

namespace backplane::cpu {
namespace {

/// The longest sum that a tile takes at once. Its rows of `a` then fit the first-level cache.
constexpr Index deepest_block = 512;
/// The elements of `b` in a block. It shares the second-level cache with the next one.
constexpr Index block_elements = 32768;
constexpr Index tallest_block = 40 * Index{tile_rows};
/// The fewest multiplications that are worth handing to another thread.
constexpr Index least_work = 1 << 17;

/// How one product of the batch is cut into blocks. The depth is cut by its length alone, so that
/// results do not depend on the number of threads.
struct Blocking {
  Index depth;
  Index rows;
  Index columns;
};

Index even_part(Index count, Index most, Index multiple) {
  return round_up(divide_up(count, divide_up(count, most)), multiple);
}

Blocking choose_blocking(Index batch, Index rows, Index depth, Index columns, Index threads) {
  Blocking size{};
  size.depth = even_part(depth, deepest_block, 4);
  const Index widest = std::max<Index>(block_elements / size.depth / panel_width, 1) * panel_width;
  size.columns = even_part(columns, widest, panel_width);
  size.rows = even_part(rows, tallest_block, tile_rows);
  while (threads > 1 && size.rows * size.columns * depth > 2 * least_work) {
    const Index blocks = batch * divide_up(rows, size.rows) * divide_up(columns, size.columns);
    if (blocks >= 8 * threads || (blocks >= 2 * threads && blocks % threads == 0)) break;
    if (size.columns > panel_width && 2 * size.columns >= size.rows) {
      size.columns = round_up(size.columns / 2, panel_width);
    } else if (size.rows > 2 * Index{tile_rows}) {
      size.rows = round_up(size.rows / 2, tile_rows);
    } else {
      break;
    }
  }
  return size;
}

/// A product's right side as the kernel reads it.
struct Panels {
  View view;
  Axes batch;
  Index step;
  Index panel;
};

Panels pack_right_side(Schedule& schedule, const Product& product) {
  // A matrix that is broadcast over the batch is packed once.
  const Axes& batch = product.b_batch;
  Packing packing{product.b.element_size(), product.b.offset, {},
                  product.b_depth,          product.columns,  product.b_column_stride};
  for (std::size_t i = 0; i < batch.extents().size(); ++i) {
    if (batch.strides()[i] != 0) packing.batch.append(batch.extents()[i], batch.strides()[i]);
  }
  Panels panels{schedule.pack(product.b, packing), {}, panel_width, packing.panel_size()};
  Index stride = packing.batch.count() * packing.matrix_size();
  for (std::size_t i = 0; i < batch.extents().size(); ++i) {
    const bool is_shared = batch.strides()[i] == 0;
    if (!is_shared) stride /= batch.extents()[i];
    panels.batch.append(batch.extents()[i], is_shared ? 0 : stride);
  }
  return panels;
}

/// The body of a product's step. An item is a run of blocks of the result.
class BlockedProduct {
 public:
  BlockedProduct(Schedule& schedule, const Product& product)
      : p_(product),
        b_(pack_right_side(schedule, product)),
        multiply_(find_multiply(product.c.element)),
        rows_(product.a_rows.count()),
        depth_(product.a_depth.count()),
        size_(choose_blocking(product.c_batch.count(), rows_, depth_, product.columns,
                              schedule.threads())),
        row_blocks_(divide_up(rows_, size_.rows)),
        column_blocks_(divide_up(product.columns, size_.columns)),
        blocks_(product.c_batch.count() * row_blocks_ * column_blocks_),
        grain_(divide_up(least_work, size_.rows * size_.columns * depth_)),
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
    for (Index index = own.begin; index < own.end; ++index) compute(frame, index);
  }

 private:
  Index matrix_of(Index index) const { return index / column_blocks_ / row_blocks_; }
  Range columns_of(Index index) const {
    return chunk(p_.columns, size_.columns, index % column_blocks_);
  }
  const std::byte* panels_of(const Frame& frame, Index index, Index k) const {
    return frame.at(b_.view, b_.batch.offset(matrix_of(index)) +
                                 columns_of(index).begin / panel_width * b_.panel + k * b_.step);
  }

  Span<const Run> list_runs(Range depth, Run* runs) const {
    const Index length = p_.a_depth.run_length();
    std::size_t count = 0;
    for (Index k = depth.begin; k < depth.end; k += runs[count++].length) {
      runs[count] = {p_.a_depth.offset(k), std::min(depth.end - k, length - k % length)};
    }
    return {runs, count};
  }

  void compute(const Frame& frame, Index index) const {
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
    block.addend = frame.optional(p_.epilogue.residual, corner);
    block.bias = frame.optional(p_.epilogue.bias, matrix * p_.bias_stride + columns.begin);
    for (Index part = 0; part * size_.depth < depth_; ++part) {
      const Range depth = chunk(depth_, size_.depth, part);
      block.runs = list_runs(depth, runs_.in(frame));
      block.b = panels_of(frame, index, depth.begin);
      if (depth.end < depth_) {
        block.next_b = panels_of(frame, index, depth.end);
      } else {
        block.next_b = index + 1 < blocks_ ? panels_of(frame, index + 1, 0) : nullptr;
        block.activation = p_.epilogue.activation;
      }
      multiply_(block);
      block.addend = block.c;
      block.bias = nullptr;
    }
  }

  Product p_;
  Panels b_;
  Multiply multiply_;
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
  add_product(schedule, "matrix product", product);
}

}  // namespace backplane::cpu

// The plain loop of a decoder, in which each run is given the last one's longer keys and values.
// One plan serves all lengths up to a power of two.
#pragma once

#include <list>

#include "session/decoder_ports.hpp"
#include "session/frame.hpp"
#include "session/padded_tensors.hpp"

namespace backplane::nn {

/// A whole network, prepared for a range of lengths of its past.
struct DecodingRegion {
  /// Inputs that are padded alike, and the outputs that replace them, if they are caches.
  struct Group {
    PaddedTensors tensors;
    std::vector<std::size_t> inputs = {}, outputs = {};
  };

  Site site;
  /// The inputs' types for a past of no length.
  std::vector<LiveType> key;
  std::int64_t first = 0, last = 0;
  /// It has no stage if the network is no linear function of the length.
  Executable executable = {};
  std::vector<Group> groups = {};
};

/// One run of such a region.
class DecodingRun {
 public:
  /// Copies the frame's growing inputs into padded ones, which take their places in it.
  DecodingRun(DecodingRegion& region, std::int64_t length, Frame& frame, ExecutionContext& context);

  /// A GPU replays a plan only on the addresses that it has seen, and a loop brings new ones for
  /// each token. So the small inputs and the results that are on the device go through the run's
  /// own.
  void fix_addresses(Frame& frame, bool results_on_device);

  Executable& executable() const { return region_.executable; }
  TensorType output_type(std::size_t position) const { return types_[position]; }
  /// Where the executable writes an output that is copied afterwards. No buffer for the others.
  bp_binding output_place(std::size_t position) const { return places_[position]; }
  /// Fills those of the run's outputs. One that has no tensor on the host gets a buffer.
  void copy_out(Span<Output> outputs);

 private:
  DecodingRegion& region_;
  ExecutionContext& context_;
  Length length_{};
  std::vector<Held> memory_;                                 ///< For each group.
  std::vector<std::pair<std::size_t, Held>> dense_outputs_;  ///< By position.
  std::vector<TensorType> types_;
  std::vector<bp_binding> places_;
};

/// The most recently used regions of a runner.
class DecodingRegions {
 public:
  explicit DecodingRegions(const Network& network) : inputs_(find_decoder_inputs(network)) {}

  bool has_cache() const {
    return std::ranges::count(inputs_, DecoderInput::cache, &DecoderInput::role) > 0;
  }
  /// Nothing unless the frame is a step of such a loop, with a few new tokens.
  std::optional<DecodingRun> begin(Frame& frame, ExecutionContext& context);

 private:
  /// The axis that grows with the past, for the input at that position in a frame.
  std::optional<std::size_t> growing_axis(std::size_t position, const TensorType& type) const;
  std::vector<LiveType> key_of(const Frame& frame, std::int64_t length) const;
  std::vector<LiveType> types_for(std::vector<LiveType> key, std::int64_t length) const;
  void prepare(DecodingRegion& region, std::int64_t length, ExecutionContext& context) const;

  std::vector<DecoderInput> inputs_;
  std::list<DecodingRegion> regions_;
};

}  // namespace backplane::nn

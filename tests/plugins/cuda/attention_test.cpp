#include "fusion.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;

TEST_F(CudaFusion, AttentionIsRightForAnyLengthsHeadSizeAndMask) {
  struct Case {
    std::int64_t queries, keys, size;
    bool causal, masked;
  };
  for (const Case c : {Case{1, 1, 8, false, false}, Case{1, 300, 64, false, true},
                       Case{197, 197, 64, false, false}, Case{130, 130, 40, true, false},
                       Case{70, 150, 128, true, true}, Case{150, 70, 32, true, false},
                       Case{64, 128, 96, false, true}, Case{33, 17, 20, true, true},
                       Case{20, 90, 256, false, true}, Case{128, 144, 32, false, true}}) {
    SCOPED_TRACE(concat(c.queries, " queries, ", c.keys, " keys, size ", c.size));
    check([&](Net& net) {
      std::vector<Value> operands{net.data({2, 3, c.queries, c.size}),
                                  net.data({2, 3, c.keys, c.size}),
                                  net.data({2, 3, c.keys, c.size})};
      if (c.masked) operands.push_back(net.data({2, 1, c.size == 32 ? 1 : c.queries, c.keys}, 2));
      net.output(node(BP_OP_ATTENTION, operands, {{BP_ATTR_CAUSAL, c.causal}}));
    });
  }
}

TEST_F(CudaFusion, LongAttentionIsRightForAnyHeadSize) {
  struct Case {
    std::int64_t queries, keys, size;
    bool causal, masked;
  };
  for (const Case c : {Case{700, 700, 128, false, false}, Case{901, 901, 128, true, false},
                       Case{197, 197, 64, false, false}, Case{520, 1100, 40, false, true},
                       Case{600, 300, 64, true, true}, Case{333, 650, 256, false, false},
                       Case{384, 384, 160, true, false}, Case{300, 600, 80, false, true},
                       Case{1400, 1400, 128, true, false}}) {
    SCOPED_TRACE(concat(c.queries, " queries, ", c.keys, " keys, size ", c.size));
    const Steps steps = check([&](Net& net) {
      const auto heads = [&](std::int64_t tokens) {
        return transpose(net.data({5, tokens, 9, c.size}), {0, 2, 1, 3});
      };
      std::vector<Value> operands{heads(c.queries), heads(c.keys), heads(c.keys)};
      if (c.masked) operands.push_back(net.data({5, 1, c.causal ? c.queries : 1, c.keys}, 2));
      net.output(node(BP_OP_ATTENTION, operands, {{BP_ATTR_CAUSAL, c.causal}}));
    });
    EXPECT_THAT(steps, Contains(has_async_mma() ? "attention" : "softmax"));
  }
}

TEST_F(CudaFusion, AllHeadsMayShareOneOfKeysAndValues) {
  check([](Net& net) {
    const Shape shape{2, 6, 600, 64};
    const auto shared = [&] { return broadcast(net.data({2, 1, 600, 64}), shape); };
    net.output(
        node(BP_OP_ATTENTION, {net.data(shape), shared(), shared()}, {{BP_ATTR_CAUSAL, true}}));
  });
}

TEST_F(CudaFusion, APromptSeesNothingOfItsCachePastItsLength) {
  constexpr std::int64_t capacity = 1024, size = 64;
  const Floats lengths{777, 300, 384};
  Floats cache(3 * 2 * capacity * size);
  for (std::size_t i = 0; i < cache.size(); ++i) {
    const bool is_valid =
        static_cast<float>(i / size % capacity) < lengths[i / (2 * capacity * size)];
    cache[i] = is_valid ? std::sin(static_cast<float>(i * i % 1009)) : NAN;
  }
  check([&](Net& net) {
    const Shape shape{3, 2, capacity, size};
    net.output(node(BP_OP_CACHED_ATTENTION,
                    {net.data({3, 8, 300, size}), net.data(shape, cache), net.data(shape, cache),
                     cast(net.data({3}, lengths), BP_I64)},
                    {{BP_ATTR_CAUSAL, true}}));
  });
}

TEST_F(CudaFusion, APromptsHeadsAreTurnedAndCachedInPacks) {
  const Steps steps = check([](Net& net) {
    const auto heads = [&](std::int64_t count) {
      return transpose(reshape(net.linear(net.data({2, 50, 16}), count * 48), {2, 50, count, 48}),
                       {0, 2, 1, 3});
    };
    const Value q = heads(6), k = heads(2), cosines = net.data({2, 1, 50, 48}),
                sines = net.data({1, 1, 50, 48});
    const Value cache = net.data({2, 2, 64, 48}),
                starts = cast(net.data({2}, Floats{-3, 20}), BP_I64);
    net.output(node(BP_OP_ROTARY, {q, cosines, sines}));
    net.output(node(BP_OP_CACHE_UPDATE, {cache, node(BP_OP_ROTARY, {k, cosines, sines}), starts}));
    net.output(node(BP_OP_CACHE_UPDATE, {cache, k, starts}));
  });
  EXPECT_THAT(steps, Contains("move_heads"));
}

TEST_F(CudaFusion, AMaskThatIsFiniteInFloat32GivesNoNanInFloat16) {
  const Floats kept{1, 1, 0, 1, 0, 0, 0, 0};
  for (const bool by_hand : {false, true}) {
    check([&](Net& net) {
      const Value mask = (1.0 - net.data({2, 1, 1, 4}, kept)) * -3.4e38;
      const Value q = net.data({2, 2, 4, 16}, 0.3F), k = net.data({2, 2, 4, 16}),
                  v = net.data({2, 2, 4, 16});
      net.output(by_hand ? matmul(softmax(matmul(q, k, false, true) + mask), v)
                         : node(BP_OP_ATTENTION, {q, k, v, mask}));
    });
  }
}

TEST_F(CudaFusion, AHiddenScoreIsReplacedWhateverItsKeyHolds) {
  for (const std::int64_t keys : {5, 64, 150}) {
    for (const float hiding : {-1e9F, -3.4e38F, -INFINITY}) {
      SCOPED_TRACE(concat(keys, " keys, hidden by ", std::to_string(hiding)));
      const Steps steps = check([&](Net& net) {
        // Keys 1 to 3 are hidden from all, and all keys from query 7.
        Floats seen(20 * keys), k(2 * keys * 16);
        for (std::int64_t i = 0; i < 20 * keys; ++i) {
          seen[i] = i / keys != 7 && (i % keys == 0 || (i % keys > 3 && i % 3 != 0)) ? 1 : 0;
        }
        for (std::size_t i = 0; i < k.size(); ++i) k[i] = std::sin(static_cast<float>(i));
        k[16] = NAN;
        k[32] = INFINITY;
        k[48] = 4e4F;
        const Value flags = net.data({1, 1, 20, keys}, seen);
        const Value visible = cast(flags, BP_BOOL);
        const Value mask = where(visible, flags - 1.0, net.fill({BP_F32, {}}, hiding));
        net.output(
            node(BP_OP_MASKED_ATTENTION, {net.data({1, 2, 20, 16}), net.data({1, 2, keys, 16}, k),
                                          net.data({1, 2, keys, 16}), mask, visible}));
      });
      EXPECT_THAT(steps, Contains(has_async_mma() ? "attention" : "softmax"));
    }
  }
}

TEST_F(CudaFusion, AQueryWithoutASoftmaxIsNanOrWeighsEveryValueByZero) {
  constexpr std::int64_t keys = 100;
  for (const int variant : {0, 1, 2}) {
    SCOPED_TRACE(variant);
    check([&](Net& net) {
      Floats mask(4 * keys), v(2 * keys * 24, 0.5F);
      std::fill_n(mask.begin(), keys, -INFINITY);
      mask[keys + 70] = NAN;
      mask[2 * keys + 3] = INFINITY;
      v[(keys + 90) * 24 + 11] = NAN;
      const std::vector operands{net.data({1, 2, 4, 24}), net.data({1, 2, keys, 24}),
                                 net.data({1, 2, keys, 24}, v), net.data({1, 1, 4, keys}, mask)};
      net.output(variant == 2
                     ? node(BP_OP_ATTENTION, operands)
                     : node(BP_OP_MASKED_ATTENTION, operands, {{BP_ATTR_ZERO_NAN, variant}}));
    });
  }
}

TEST_F(CudaFusion, AttentionWithManyScoresIsRightInChunks) {
  for (const Shape& heads : {Shape{1, 1, 9001, 5}, Shape{1, 3, 5003, 5}, Shape{3, 2, 3501, 5}}) {
    const Steps steps = check(
        [&](Net& net) {
          // No fused kernel takes float64.
          const auto wide = [&](const Shape& shape) { return cast(net.data(shape), BP_F64); };
          const Value mask = wide({heads[0], 1, 1, heads[2]});
          const Value visible =
              less_than(net.data({1, heads[1], heads[2], 1}), net.fill({BP_F32, {}}, 1));
          net.output(cast(
              node(BP_OP_MASKED_ATTENTION, {wide(heads), wide(heads), wide(heads), mask, visible},
                   {{BP_ATTR_CAUSAL, true}}),
              BP_F32));
        },
        {}, {BP_PRECISION_F32});
    EXPECT_EQ(std::ranges::count(steps, "softmax"), 2);
  }
}

TEST_F(CudaFusion, Float32AttentionWithMoreScoresThanATensorHoldsRunsInLittleMemory) {
  constexpr std::int64_t tokens = 8192;
  const Shape heads{1, 32, tokens, 8};
  Floats positions(static_cast<std::size_t>(product(heads))), means = positions;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    positions[i] = static_cast<float>(i / 8 % tokens);
    means[i] = positions[i] / 2;
  }
  const Recipe recipe = [&](Net& net) {
    net.output(node(BP_OP_ATTENTION,
                    {net.data(heads, 0), net.data(heads), net.data(heads, positions)},
                    {{BP_ATTR_CAUSAL, true}}));
  };
  EXPECT_LT(relative_error(results(recipe, BP_PRECISION_F32, {.memory_limit = 1 << 30})[0], means),
            2e-5);
}

}  // namespace
}  // namespace backplane::testing

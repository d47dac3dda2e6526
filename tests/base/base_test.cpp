#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/dim.h"
#include "base/error.h"

namespace camshaft {
namespace {

/// A size, and what plain arithmetic makes of it.
struct Sample {
  Dim dim;
  int64_t value;
};

Sample combine(const Sample& a, const Sample& b, const Sample& c, uint64_t choice) {
  const auto quotient = [&] {
    return static_cast<int64_t>(std::floor(static_cast<double>(a.value) / static_cast<double>(b.value)));
  };
  switch (choice % 9) {
    case 0: return {a.dim + b.dim, a.value + b.value};
    case 1: return {a.dim - b.dim, a.value - b.value};
    case 2: return {a.dim * b.dim, a.value * b.value};
    case 3: return b.value == 0 ? a : Sample{floor_div(a.dim, b.dim), quotient()};
    case 4: return b.value == 0 ? a : Sample{mod(a.dim, b.dim), a.value - quotient() * b.value};
    case 5: return {min(a.dim, b.dim), std::min(a.value, b.value)};
    case 6: return {max(a.dim, b.dim), std::max(a.value, b.value)};
    case 7: return {if_zero(a.dim, b.dim, c.dim), a.value == 0 ? b.value : c.value};
    default: return {if_negative(a.dim, b.dim, c.dim), a.value < 0 ? b.value : c.value};
  }
}

TEST(Dim, SimplifyingKeepsValuesAndBounds) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    SizeValues values;
    std::vector<Sample> pool;
    for (int i = 0; i < 3; ++i) {
      pool.push_back(
          {i == 0 ? Dim::signed_symbol("v") : Dim::symbol("n"), static_cast<int64_t>(random() % 9) - (i == 0 ? 4 : 0)});
      values.set(pool.back().dim, pool.back().value);
      const int64_t constant = static_cast<int64_t>(random() % 9) - 2;
      pool.push_back({constant, constant});
    }
    for (int step = 0; step < 5; ++step) {
      const auto any = [&] { return pool[random() % pool.size()]; };
      const Sample a = any(), b = any(), c = any(), result = combine(a, b, c, random());
      ASSERT_EQ(result.dim.evaluate(values), result.value) << to_string(result.dim);
      ASSERT_TRUE(result.dim.lowest() <= result.value && result.value <= result.dim.highest()) << to_string(result.dim);
      if (!result.dim.is_symbol()) {
        ASSERT_EQ(from_parts(to_parts(result.dim)).evaluate(values), result.value);
      }
      pool.push_back(result);
    }
  }
}

TEST(Dim, ExportersArithmeticHasOneForm) {
  const Dim batch = Dim::symbol("batch"), length = Dim::symbol("length");
  EXPECT_TRUE(floor_div(batch * length * 384, batch * length * 32) == 12);
  EXPECT_TRUE(floor_div(floor_div(length + 2 - 3, 2) + 1 - 1, 2) + 1 == ceil_div(length, Dim(4)));
  EXPECT_TRUE(broadcast_size(length, min(length, 512)) == length);
  EXPECT_TRUE(broadcast_size(broadcast_size(batch, length), batch) == broadcast_size(length, batch));
  EXPECT_TRUE(batch != Dim::symbol("batch"));
  EXPECT_EQ(to_string(2 * batch * length - 1), "2*batch*length - 1");
  EXPECT_THROW(Dim(INT64_MAX) + 1, Error);
}

TEST(Dim, DividesAtTheEndsOfTheRange) {
  const Dim n = Dim::symbol("n");
  SizeValues values;
  values.set(n, 2);
  EXPECT_EQ(floor_div(n + 5, INT64_MAX).evaluate(values), 0);
  EXPECT_EQ(floor_div(Dim(INT64_MIN), -n).evaluate(values), int64_t{1} << 62);
  EXPECT_THROW(exact_quotient(n * INT64_MIN, -n), Error);
}

TEST(DType, EveryNarrowFloatSurvivesARoundTrip) {
  for (const DType dtype : {DType::f4e2m1, DType::f8e4m3fn, DType::f8e4m3fnuz, DType::f8e5m2, DType::f8e5m2fnuz,
                            DType::f8e8m0, DType::f16, DType::bf16}) {
    for (int code = 0; code < 1 << bits_of(dtype); ++code) {
      const float value = decode_float(dtype, code);
      if (std::isnan(value))
        ASSERT_TRUE(std::isnan(decode_float(dtype, encode_float(dtype, value))));
      else
        ASSERT_EQ(encode_float(dtype, value), code) << to_string(dtype);
    }
  }
}

TEST(DType, QuickHalfConversionsRoundAsTheGeneralOneDoes) {
  // The step is odd, so that ties and both of their neighbours come up.
  for (uint64_t bits = 0; bits < 1ull << 32; bits += 0xfff) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (std::isnan(value)) continue;
    ASSERT_EQ(float_to_f16(value), encode_float(DType::f16, value)) << value;
    ASSERT_EQ(float_to_bf16(value), encode_float(DType::bf16, value)) << value;
    ASSERT_EQ(f16_to_float(float_to_f16(value)), decode_float(DType::f16, float_to_f16(value)));
  }
}

TEST(Tensor, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(to_ints(Tensor::of<float>({4}, {-1.9f, 300, -INFINITY, NAN}).cast(DType::i8)), (Ints{-1, 127, -128, 0}));
  EXPECT_EQ(to_ints(Tensor::of<int32_t>({2}, {9, -9}).cast(DType::i4)), (Ints{-7, 7}));
  EXPECT_THROW(Tensor(DType::f32, {1ll << 40, 1ll << 40}), Error);
}

TEST(Tensor, LongIntegersAreRoundedOnce) {
  const int64_t just_above_a_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(Tensor::of<int64_t>({1}, {just_above_a_tie}).cast(DType::f32).values<float>()[0], 0x1p60f + 0x1p37f);
}

TEST(Tensor, GivesUpOnlyMemoryThatIsWhollyItsOwn) {
  const auto is_copied = [](Tensor tensor) {
    const void* before = tensor.data();
    const std::shared_ptr<const void> memory = exclusive_memory(std::move(tensor));
    EXPECT_EQ(*static_cast<const int32_t*>(memory.get()), 7);
    return memory.get() != before;
  };
  const Tensor shared = Tensor::of<int32_t>({2}, {7, 8});
  EXPECT_FALSE(is_copied(shared.clone()));
  EXPECT_TRUE(is_copied(shared));

  const auto borrowing = [](std::shared_ptr<void> owner) {
    void* data = owner.get();
    *static_cast<int32_t*>(data) = 7;
    return Tensor::borrow(DType::i32, {1}, data, std::move(owner));
  };
  EXPECT_TRUE(is_copied(borrowing(allocate_host(4096))));
  EXPECT_TRUE(is_copied(borrowing(std::make_shared<int32_t>())));
}

TEST(Tensor, NoTensorCastsToNoTensor) { EXPECT_FALSE(Tensor().cast(DType::i64)); }

}  // namespace
}  // namespace camshaft

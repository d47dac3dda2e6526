// Elementwise programs, work along axes, movement, and the thread pool.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "base/error.h"
#include "cpu/backend.h"
#include "cpu/harness.h"
#include "cpu/thread_pool.h"

namespace camshaft::cpu_test {
namespace {

/// Special values, and both signs of numbers of every magnitude.
Tensor all_kinds_of_float() {
  std::vector<float> values = {0,    -0.0f, INFINITY, -INFINITY, NAN,   0.5f, 1,     -1,
                               1.5f, 2.5f,  -2.5f,    88.7f,     88.8f, -103, 3e38f, 1e-42f};
  for (int i = -380; i < 380; ++i)
    values.push_back(std::pow(10.0f, static_cast<float>(i) / 10) * (i % 2 == 0 ? 1 : -1));
  for (int i = -600; i < 600; ++i) values.push_back(static_cast<float>(i) / 59);
  return Tensor::of({std::ssize(values)}, values);
}

std::vector<Function> functions_of(DType dtype) {
  std::vector<Function> functions;
  for (int i = 0; i < static_cast<int>(Function::where); ++i) {
    if (accepts(static_cast<Function>(i), dtype)) functions.push_back(static_cast<Function>(i));
  }
  return functions;
}

TEST(Elementwise, FloatFunctionsOverTheWholeRange) {
  for (const Function function : functions_of(DType::f32)) {
    SCOPED_TRACE(to_string(function));
    TestGraph m;
    const Value x = m.input(all_kinds_of_float());
    m.output(arity(function) == 1 ? apply(function, x) : apply(function, x, unsqueeze(slice(x, 0, 0, 9), {1})));
    // Errors are relative to the result, except in the tails of the functions that saturate at zero.
    const bool saturates =
        function == Function::gelu || function == Function::gelu_tanh || function == Function::sigmoid;
    expect_matches(m, {.tolerance = 4e-7, .absolute = saturates ? 0.25 : 1e-37});
  }
}

TEST(Elementwise, FunctionsOfEveryType) {
  using enum DType;
  for (const DType dtype : {boolean, i4, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f64}) {
    SCOPED_TRACE(to_string(dtype));
    TestGraph m;
    const Value a = m.input({7, 19}, dtype);
    const Value small = m.input(Tensor::of<int64_t>({7, 1}, {0, 1, -1, 2, 5, 9, 40}).cast(dtype));
    for (const Function function : functions_of(dtype))
      m.output(arity(function) == 1 ? apply(function, a) : apply(function, a, small));
    m.output(where(m.input({19}, boolean), a, small));
    // Narrow integers wrap between the instructions of one program too.
    if (is_integer(dtype)) m.output(less(a * a + 3, small));
    expect_matches(m);
  }
}

TEST(Elementwise, Casts) {
  using enum DType;
  const auto types = {boolean, u4, i8, u8, i16, i32, u32, i64, f8e4m3fn, f16, bf16, f32, f64};
  for (const DType from : types) {
    SCOPED_TRACE(to_string(from));
    TestGraph m;
    const Value x = is_floating(from) ? m.input(all_kinds_of_float().cast(from)) : m.input({77}, from);
    for (const DType to : types) m.output(cast(cast(x, to, to == f8e4m3fn), f64));
    expect_matches(m, {.tolerance = 0});
  }
}

TEST(Elementwise, Strides) {
  for (const DType dtype : {DType::f32, DType::u8, DType::i16, DType::i64}) {
    SCOPED_TRACE(to_string(dtype));
    TestGraph m;
    m.output(transpose(m.input({2, 70, 131}, dtype), {0, 2, 1}));
    m.output(channels_last(m.input({2, 3, 21, 22}, dtype)));
    m.output(channels_first(m.input({2, 21, 22, 3}, dtype)));
    m.output(transpose(m.input({5, 4, 3, 18}, dtype), {3, 1, 0, 2}) + m.input({18, 1, 5, 1}, dtype));
    m.output(slice(m.input({3, 50}, dtype), 1, 48, 17, -3) * m.input({}, dtype));
    m.output(broadcast_to(m.input({3, 1}, dtype), {2, 3, 600}));
    m.output(m.input({40000}, dtype) - 1);
    m.output(m.input({}, dtype) + 2);
    m.output(cast(unsqueeze(iota(m.graph, 9), {1}) * 3 + iota(m.graph, 5), dtype) + m.input({9, 5}, dtype));
    expect_matches(m);
  }
}

TEST(Elementwise, FewChannels) {
  for (const DType dtype : {DType::f32, DType::u8, DType::i16, DType::i64}) {
    for (int64_t channels = 2; channels <= 5; ++channels) {
      SCOPED_TRACE(format("{} channels of {}", channels, dtype));
      TestGraph m;
      const auto planar = [&] { return channels_last(m.input({2, channels, 31, 37}, dtype)); };
      m.output(planar());
      m.output(planar() + m.weight({channels}, dtype));
      m.output(concat({m.input({2, 31, 37, 1}, dtype), planar(), m.input({2, 31, 37, channels}, dtype)}, 3));
      expect_matches(m);
    }
  }
}

TEST(Elementwise, LongProgramsAndQuantization) {
  TestGraph m;
  const Value x = m.input({33, 47}), e = exp(x), t = tanh(e + m.weight({47}));
  m.output(where(less(x, t), pow(e, 3) * t, pow(x, 2) - e) / (sqrt(e) + abs(m.input({33, 1}))));
  const Value scale = abs(m.input({47})) / 100;
  for (const DType dtype : {DType::u8, DType::i8}) {
    const Value zero = m.input({47}, dtype), quantized = apply(Quantize{}, {x, scale, zero});
    m.output(quantized);
    m.output(apply(Dequantize{}, {quantized, scale, zero}));
  }
  expect_matches(m);
}

TEST(Elementwise, PipelinesAndNarrowRows) {
  for (const Shape& shape : {Shape{15, 37}, {1, 600}, {1100, 3}, {2, 70, 1}}) {
    SCOPED_TRACE(format("{}", shape));
    TestGraph m;
    Tensor values = m.random(shape);
    std::copy_n(std::array{NAN, INFINITY, -INFINITY, 0.5f / 128, 1.5f / 128}.begin(), 5,
                values.values<float>().begin());
    const Value x = m.input(values), row = m.input({shape.back()});
    m.output(cast(round(x * 128) + 101, DType::u8));
    m.output(cast(round(x * 300 - row), DType::u8));
    m.output(cast(x * 128 + 100.5, DType::u8));
    m.output(row - minimum(maximum(relu(x / row) - x, 0.25), NAN));
    m.output(clamp(cast(m.input(shape, DType::i32) - m.input(shape, DType::i32), DType::f32) * (row + 1), -1e8, 1e9));
    m.output(x * row + (cast(m.input(shape, DType::u8), DType::f32) - 3) * 0.1);
    const Value columns_first = move_axis(m.input({shape.back(), shape[0]}), 0, 1);
    m.output(cast(round(columns_first * 99), DType::u8));
    m.output(concat({columns_first, columns_first + 1}, 1));
    expect_matches(m, {.tolerance = 0});
  }
}

TEST(Rows, ExtremesKeepNan) {
  TestGraph m;
  Tensor values = m.random({3, 4131});
  values.values<float>()[5000] = values.values<float>().back() = NAN;
  for (const Reduction reduction : {Reduction::min, Reduction::max}) {
    for (const Value x : {m.input(values), m.input({1, 5}), m.input({5, 67}) + 2, m.input({1, 30011})})
      m.output(reduce(reduction, x, {1}));
  }
  expect_matches(m, {.tolerance = 0});
}

TEST(Rows, SoftmaxAndNorm) {
  for (const int64_t columns : {1, 7, 64, 389, 2500}) {
    SCOPED_TRACE(columns);
    TestGraph m;
    const Value x = m.input({2, 9, columns});
    m.output(softmax(x * 20 + m.input({2, 1, columns})));
    m.output(softmax(x, 1));
    m.output(normalize(x + m.input({9, columns}), -1, 1e-5) * m.weight({columns}) + m.weight({columns}));
    m.output(cast(normalize(x, -1, 0.1, false), DType::f16));
    expect_matches(m, {.tolerance = 1e-5});
  }
  TestGraph m;
  const Value x =
      m.input(Tensor::of<float>({5, 2}, {-INFINITY, -INFINITY, -INFINITY, 3e38f, INFINITY, 0, 0, NAN, -3e38f, -3e38f}));
  m.output(softmax(x));
  m.output(normalize(m.input(Tensor::of<float>({4}, {10000.5f, 10001.5f, 9999.5f, 10000.5f})), -1, 0));
  expect_matches(m);
}

TEST(Rows, Reductions) {
  struct Case {
    Shape shape;
    Ints axes;
  };
  for (const auto& [shape, axes] : {Case{{300, 37}, {1}},
                                    {{3, 5000}, {1}},
                                    {{2, 50, 150}, {1}},
                                    {{40, 3, 70}, {0, 2}},
                                    {{4, 3, 5, 2}, {0, 2}},
                                    {{9, 7}, {0, 1}},
                                    {{3, 0}, {1}},
                                    {{6, 1}, {1}}}) {
    SCOPED_TRACE(format("{} over {}", shape, axes));
    TestGraph m;
    for (const Reduction reduction :
         {Reduction::sum, Reduction::mean, Reduction::product, Reduction::min, Reduction::max}) {
      m.output(reduce(reduction, m.input(shape, DType::f64) / 100 + 1, axes));
      if (reduction != Reduction::product) m.output(sqrt(reduce(reduction, abs(m.input(shape)), axes)));
      if (reduction != Reduction::mean) m.output(reduce(reduction, m.input(shape, DType::i64), axes));
    }
    m.output(reduce(Reduction::min, m.input(shape, DType::boolean), axes));
    m.output(reduce(Reduction::max, m.input(shape, DType::u8), axes));
    expect_matches(m);
  }
  TestGraph m;
  m.output(reduce(Reduction::mean, channels_first(m.input({2, 7, 7, 200})), {2, 3}));
  // These are large enough to be found in parts.
  m.output(reduce(Reduction::sum, m.input({2, 300, 130}, DType::i32), {1}));
  m.output(reduce(Reduction::sum, m.input({251, 2, 101}, DType::i32), {0, 2}));
  m.output(reduce(Reduction::mean, abs(m.input({30011})), {0}));
  expect_matches(m);
}

TEST(Rows, ReducingTooManyElementsIsAnError) {
  constexpr int64_t size = int64_t{1} << 32;
  TestGraph m;
  const Dim side = m.input(m.random({0, size}), {1}).dim(1);
  m.output(reduce(Reduction::sum, broadcast_to(m.input({1, 1}), {side, side}), {0, 1}));
  EXPECT_THROW(run(m), Error);
}

TEST(Lines, ScansSortsAndRandomNumbers) {
  TestGraph m;
  const Value ties = m.input(Tensor::of<float>({3, 4}, {1, NAN, 1, NAN, -0.0f, 0, -2, -2, 5, 5, -INFINITY, 5}));
  for (const Value x :
       {ties, transpose(m.input({3, 40, 90}), {2, 0, 1}), m.input({5, 6}, DType::i64), m.input({5, 6}, DType::i32)}) {
    for (const bool flag : {false, true}) {
      m.output(apply(ArgReduce{1, flag, false}, {x}));
      m.output(apply(ArgReduce{0, flag, true}, {x}));
      m.output(apply(Scan{flag ? Reduction::product : Reduction::sum, 1, flag, !flag}, {x}));
      for (const Value result : m.graph.add(Sort{flag ? 0 : 1, 3, flag}, {x}).results()) m.output(result);
    }
  }
  m.output(m.graph.add(Random{{70, 100}, 3}, {}).result());
  expect_matches(m);
}

TEST(Movement, ConcatAndPad) {
  for (const DType dtype : {DType::f32, DType::u8, DType::i64}) {
    TestGraph m;
    const Value x = m.input({3, 5, 4}, dtype);
    m.output(concat({x, m.input({3, 0, 4}, dtype), transpose(m.input({4, 2, 3}, dtype), {2, 1, 0})}, 1));
    m.output(concat({m.input({9, 1}, dtype), m.input({9, 1}, dtype), m.input({9, 20}, dtype)}, 1));
    m.output(pad(m.input({0, 2}, dtype), {1, 0}, {2, 1}, PadMode::constant, 3));
    for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::wrap}) {
      m.output(pad(x, {0, 2, 11}, {1, 0, 9}, mode, 7));
      m.output(pad(m.input({1, 6}, dtype), {2, 0}, {1, 0}, mode));
    }
    expect_matches(m);
  }
}

TEST(Movement, GathersAndScatters) {
  for (const DType dtype : {DType::f32, DType::i64}) {
    TestGraph m;
    const Value x = m.input({4, 6, 5}, dtype);
    m.output(gather(m.weight({50, 300}, dtype), m.indices({2, 40}, 50), 0));
    m.output(gather(m.input({700, 9}, dtype), cast(m.indices({11}, 9), DType::i32), 1));
    m.output(gather(transpose(x, {2, 1, 0}), m.indices({}, 6), 1));
    m.output(gather_elements(x, transpose(m.indices({4, 8, 3}, 6), {2, 1, 0}), 1));
    m.output(apply(GatherNd{}, {x, m.indices({3, 2, 2}, 4)}));
    m.output(apply(GatherNd{1}, {x, m.indices({4, 7, 2}, 5)}));
    for (const Combine combine : {Combine::replace, Combine::add, Combine::mul, Combine::min, Combine::max}) {
      m.output(apply(ScatterElements{2, combine}, {x, m.indices({3, 6, 9}, 5), m.input({3, 6, 9}, dtype)}));
      m.output(apply(ScatterNd{combine}, {x, m.indices({20, 2}, 4), m.input({20, 5}, dtype)}));
    }
    expect_matches(m);
  }
}

TEST(Movement, AnIndexOutOfRangeIsAnError) {
  for (const int64_t index : {int64_t{4}, int64_t{-5}, INT64_MIN}) {
    TestGraph m;
    m.output(gather(m.input({3, 4}), m.input(Tensor::of<int64_t>({2}, {0, index})), 1));
    try {
      run(m);
      ADD_FAILURE() << index << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid);
      EXPECT_NE(std::string(error.what()).find(format("index {} is out of range for axis 1, of size 4", index)),
                std::string::npos);
    }
  }
}

TEST(Backend, RefusesAnUnknownInstructionSet) {
  use_instruction_set("mmx");
  EXPECT_THROW(make_cpu_backend(1), Error);
  use_instruction_set("");
}

/// Whether each task of some jobs runs exactly once, and no two tasks have the same thread number at the same time.
bool runs_each_task_once(cpu::ThreadPool& pool) {
  std::atomic<bool> fine = true;
  for (int job = 0; job < 300; ++job) {
    std::vector<std::atomic<int>> runs(job % 40), users(pool.size());
    pool.run(std::ssize(runs), [&](int64_t task, int thread) {
      if (++users.at(thread) != 1 || ++runs.at(task) != 1) fine = false;
      --users[thread];
    });
    for (const auto& count : runs) fine = fine && count == 1;
  }
  return fine;
}

/// Returns only if two threads work at the same time.
void meet(cpu::ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.run(2, [&](int64_t, int) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  cpu::ThreadPool pool(4);
  std::thread other([&] { EXPECT_TRUE(runs_each_task_once(pool)); });
  EXPECT_TRUE(runs_each_task_once(pool));
  other.join();
}

TEST(ThreadPool, WorkersSleepAndWake) {
  cpu::ThreadPool pool(2);
  meet(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50) << "an idle worker still spins";
  meet(pool);
}

TEST(ThreadPool, SurvivesFork) {
  if (std::getenv("QEMU_LD_PREFIX") != nullptr) GTEST_SKIP() << "QEMU cannot start threads in a forked child";
  auto pool = std::make_unique<cpu::ThreadPool>(2);
  meet(*pool);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    meet(*pool);
    const bool fine = runs_each_task_once(*pool);
    pool.reset();
    _exit(fine ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace camshaft::cpu_test

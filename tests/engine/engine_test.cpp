// What only C++ reaches: the caller's buffers, allocations, and descriptions whose checksums would be right.
#include "camshaft/engine.h"

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "allocations.h"
#include "base/error.h"
#include "camshaft/cancel.h"
#include "cpu/backend.h"
#include "engine/description.h"
#include "engine/engine_file.h"
#include "graph/builder.h"

namespace camshaft {
namespace {

/// y = relu(x w), where w swaps the two columns. It has no source, like a graph built by hand.
PortableModel swap_model() {
  auto weight = std::make_shared<Weight>("w", Tensor::of<float>({2, 2}, {0, 1, 1, 0}));
  auto graph = std::make_shared<Graph>();
  const Value x = graph->add_input("x", {DType::f32, {Dim::symbol("rows"), 2}});
  graph->add_output("y", relu(matmul(x, parameter(*graph, weight))));
  return {.inputs = {{.name = "x", .sizes = {varying_size, 2}, .size_names = {"rows", ""}}},
          .outputs = {{.name = "y", .has_rank = false}},
          .weights = {{weight, DType::f32}},
          .variants = {{.graph = graph}},
          .device_kind = "cpu"};
}

Engine load_model(const PortableModel& model) {
  std::string file;
  write_container(engine_magic, model, {},
                  [&](const void* data, size_t bytes) { file.append(static_cast<const char*>(data), bytes); });
  return load(std::as_bytes(std::span(file)), {.threads = 2});
}

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Context, ReadsAndWritesTheCallersBuffers) {
  Context context = load_model(swap_model()).create_context();
  std::vector<float> x = {1, -2, 3, 4}, y(5, 9);
  context.set_input("x", Tensor::borrow(DType::f32, {2, 2}, x.data()));
  context.set_output("y", y.data(), 4 * sizeof(float));
  context.enqueue();
  context.wait();
  EXPECT_EQ(y, (std::vector<float>{0, 1, 4, 3, 9}));

  context.set_input("x", Tensor(DType::f32, {3, 2}));
  EXPECT_EQ(message_of([&] { context.run(); }), "the output \"y\" needs 24 bytes, but its buffer has 16");
  context.set_output("y", nullptr, 0);
  context.run();
  EXPECT_TRUE(identical(context.output("y"), Tensor(DType::f32, {3, 2})));
  EXPECT_EQ(y, (std::vector<float>{0, 1, 4, 3, 9}));

  EXPECT_EQ(message_of([&] { context.set_output("y", y.data(), 16, Location::device); }),
            "\"y\" cannot be in a GPU's memory, as the engine runs on the CPU");
}

TEST(Context, RepeatedRunsAllocateNothing) {
  Context context = load_model(swap_model()).create_context();
  const Tensor small(DType::f32, {3, 2}), large(DType::f32, {3000, 2});
  std::vector<float> y(large.count());
  const auto run_both = [&] {
    for (const Tensor* x : {&small, &large}) {
      context.set_input("x", *x);
      context.set_output("y", y.data(), y.size() * sizeof(float));
      context.run();
    }
  };
  run_both();
  const int64_t before = allocation_count();
  for (int i = 0; i < 10; ++i) run_both();
  EXPECT_EQ(allocation_count() - before, 0);
}

TEST(Context, ManyThreadsGetWhatOneDoes) {
  const Engine engine = load_model(swap_model());
  Tensor x(DType::f32, {50'000, 2});  // enough to be shared among the pool's threads
  std::iota(x.values<float>().begin(), x.values<float>().end(), -1000.5f);
  const Tensor expected = engine.run({{"x", x}})[0];
  const auto serve = [&] {
    Context context = engine.create_context();
    context.set_input("x", x);
    for (int i = 0; i < 5; ++i) {
      context.run();
      EXPECT_TRUE(identical(context.output("y"), expected));
      EXPECT_TRUE(identical(engine.run({{"x", x}})[0], expected));
    }
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread(serve);
}

TEST(CancelScope, StopsALoopThatNeverEnds) {
  const Engine engine = load(std::filesystem::path(CAMSHAFT_SOURCE_DIR) / "tests/engine/format-1/control_flow.engine");
  Context context = engine.create_context();
  context.set_input("x", Tensor::of<float>({1}, {2}));
  context.set_input("flip", scalar_tensor(DType::boolean, 1));
  context.set_input("steps", scalar_tensor(DType::i64, 1e15));
  {
    int asked = 0;
    const CancelScope outer([&] { return ++asked > 100; }), inner([] { return false; });
    EXPECT_THROW(context.run(), Cancelled);
  }
  context.set_input("steps", scalar_tensor(DType::i64, 3));
  context.run();
  EXPECT_EQ(context.output("history").shape(), (Shape{3, 1}));
}

TEST(Engine, SaysWhenNoGuardsHoldAndThereIsNoSource) {
  PortableModel model = swap_model();
  model.variants[0].size_guards = {model.variants[0].graph->inputs()[0].dim(0) - 3};
  const Engine engine = load_model(model);
  EXPECT_EQ(engine.run({{"x", Tensor(DType::f32, {3, 2})}})[0].shape(), (Shape{3, 2}));
  EXPECT_EQ(message_of([&] { engine.run({{"x", Tensor(DType::f32, {4, 2})}}); }),
            "the inputs do not suit the engine, which takes \"x\" f32[rows, 2]");
}

TEST(Description, AnyChangedByteIsRefusedOrStillPlans) {
  const std::string good = encode_description(swap_model(), {});
  const auto zeros = [](const std::string&, DType dtype, const Shape& shape) -> Weight::Source {
    require(element_count(shape) < 1000, "a file would be too short for such a weight");
    return [=] { return Tensor(dtype, shape); };
  };
  const auto backend = make_cpu_backend(1);
  size_t refused = 0;
  for (size_t place = 0; place < good.size(); ++place) {
    for (const int change : {0x01, 0x04, 0x80}) {
      std::string bytes = good;
      bytes[place] = static_cast<char>(bytes[place] ^ change);
      try {
        for (const Variant& variant : decode_description(bytes, zeros).variants) {
          make_plan(*variant.graph, backend, *make_weight_cache(backend), {});
        }
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), ErrorKind::internal) << "byte " << place << ": " << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, good.size());
}

}  // namespace
}  // namespace camshaft

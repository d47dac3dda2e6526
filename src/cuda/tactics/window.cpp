// Pooling and depthwise convolution.
#include <cstring>

#include "cuda/tactics/tactics.h"

namespace camshaft::cuda {
namespace {

constexpr int64_t max_taps = 49;

const Window& window_of(const Step& step) {
  return step.as<Pool>() != nullptr ? step.as<Pool>()->window : step.as<Conv>()->window;
}

bool is_depthwise(const Step& step) {
  const auto* conv = step.as<Conv>();
  return conv != nullptr && step.inputs[1].is_weight && step.inputs[1].shape[0] == conv->groups &&
         step.inputs[1].shape.back() == 1;
}

/// Filters [channels, taps] as [taps, channels].
Packing by_tap(const Operand& filters, DType dtype) {
  const int64_t count = product(filters.shape).value(), channels = filters.shape[0].value();
  return {.name = "by_tap",
          .dtype = dtype,
          .bytes = count * size_of(dtype),
          .pack = [=](const WeightView& weight, void* to) {
            const Tensor turned = copy_strided(weight.dense(), {count / channels, channels}, {1, count / channels});
            std::memcpy(to, turned.data(), turned.bytes());
          }};
}

std::unique_ptr<Kernel> prepare_window(Device& device, const Step& step, WeightPacker& weights, int width, int pixels) {
  constexpr int threads = 128;
  const Plane plane = *plane_of(step);
  const Operand& x = plane.input;
  const auto* pool = step.as<Pool>();
  KernelWriter writer(device, step, "window.cuh", "window");
  plane.write(writer);
  writer.constant("width", width);
  writer.constant("pixels", pixels);
  writer.constant("channels", x.shape[3].value());
  writer.alias("Op", reducer_name(pool != nullptr ? pool->reduction : Reduction::sum));
  writer.flag("is_mean", pool != nullptr && pool->reduction == Reduction::mean);
  writer.flag("has_weights", pool == nullptr);
  const std::string address =
      format("{} + {}", writer.pointer(x), writer.offset(Names{"image", "y", "x", "channel"}, x.strides));
  writer.line("DEVICE auto input(int image, int y, int x, int channel) const {{ return load_aligned<width>({}); }}",
              address);
  std::string tap = "0";
  if (pool == nullptr) {
    const DType dtype = is_half(x.dtype) ? x.dtype : DType::f32;
    tap = format("load_aligned<width>({} + tap * channels + channel)",
                 writer.pointer(weights.pack(step.inputs[1], by_tap(step.inputs[1], dtype)), stored_type(dtype)));
  }
  writer.line("DEVICE auto tap(int tap, int channel) const {{ return {}; }}", tap);
  write_epilogue(writer, step.epilogue, width);
  const Dim count =
      x.shape[0] * plane.output[0] * ceil_div(plane.output[1], Dim(pixels)) * (x.shape[3].value() / width);
  return writer.finish_kernel({.blocks = ceil_div(count, Dim(threads)), .threads = threads});
}

/// Any pooling: a thread loops over one window.
std::string pool_body(KernelWriter& writer, const Names& at) {
  const Pool& pool = *writer.step().as<Pool>();
  const Operand& x = writer.step().inputs[0];
  const Names taps = writer.coordinates("tap", to_dims(pool.size));
  std::string code =
      format("result[0] = {}::start<{}>();\nint count = 0;\n", reducer_name(pool.reduction), computed_type(x.dtype));
  code += format("for (int tap = 0; tap < {}; ++tap) {{\n", element_count(pool.size));
  Names inside = at;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    inside[axis + 1] = format("j{}", axis);
    code += format("  const int j{0} = {1} * {2} + {3} * {4} - {5};\n  if (j{0} < 0 || j{0} >= {6}) continue;\n", axis,
                   at[axis + 1], pool.window.strides[axis], taps[axis], pool.window.dilations[axis],
                   writer.size(pool.window.before[axis]), writer.size(x.shape[axis + 1]));
  }
  code += format("  result[0] = {}::combine(result[0], {}), ++count;\n}}\n", reducer_name(pool.reduction),
                 writer.element(x, inside));
  return pool.reduction == Reduction::mean ? code + "result[0] = mean_of(result[0], count);\n" : code;
}

}  // namespace

std::optional<Plane> plane_of(const Step& step) {
  if (step.as<Pool>() == nullptr && step.as<Conv>() == nullptr) return std::nullopt;
  const Window& window = window_of(step);
  const size_t axes = window.strides.size();
  const Dims size = step.as<Pool>() != nullptr ? to_dims(step.as<Pool>()->size)
                                               : Dims(step.inputs[1].shape.begin() + 1, step.inputs[1].shape.end() - 1);
  if (axes > 2 || !is_static(size)) return std::nullopt;
  Plane plane{.input = step.inputs[0], .window = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}, .output = {1, 1}};
  if (axes == 1) {
    plane.input.shape.insert(plane.input.shape.begin() + 1, 1);
    plane.input.strides.insert(plane.input.strides.begin() + 1, 0);
  }
  for (size_t axis = 0, to = 2 - axes; axis < axes; ++axis, ++to) {
    plane.window[to] = size[axis].value();
    plane.strides[to] = window.strides[axis];
    plane.dilations[to] = window.dilations[axis];
    plane.before[to] = window.before[axis];
    plane.after[to] = window.after[axis];
    plane.output[to] = step.outputs[0].shape[axis + 1];
  }
  return plane;
}

void Plane::write(KernelWriter& writer) const {
  writer.getter("images", input.shape[0]);
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto name = [&](std::string_view stem) { return format("{}_{}", stem, axis == 0 ? "y" : "x"); };
    writer.getter(name("input"), input.shape[axis + 1]);
    writer.getter(name("output"), output[axis]);
    writer.getter(name("before"), before[axis]);
    writer.constant(name("window"), window[axis]);
    writer.constant(name("stride"), strides[axis]);
    writer.constant(name("dilation"), dilations[axis]);
  }
}

Tactics window_tactics(Device& device, const Step& step) {
  if ((step.as<Pool>() == nullptr && !is_depthwise(step)) || !is_computable(step.inputs[0].dtype)) return {};
  const auto plane = plane_of(step);
  const Operand& x = step.inputs[0];
  const int64_t taps = plane ? plane->window[0] * plane->window[1] : 0;
  const bool is_usual = plane && taps <= max_taps && plane->strides[1] <= 8 && plane->dilations[1] <= 32 &&
                        x.shape.back().is_static() && x.shape.back() != 0 && computed_type(x.dtype) == "f32";
  if (!is_usual) {
    if (step.as<Pool>() == nullptr) return {};
    return only_tactic("pool", [&device](const Step& own) {
      return make_kernel(device, own, {compute_call(device, own, 1, pool_body)});
    });
  }

  // A thread holds all of its channels' weights in registers.
  int widest = power_of_two_in(x.shape.back(), is_half(x.dtype) ? 8 : 4);
  while (widest > 1 && (!is_aligned(x, widest) || (is_depthwise(step) && taps * widest * size_of(x.dtype) > 400)))
    widest /= 2;
  Tactics tactics;
  for (const int width : {widest, widest / 2}) {
    for (const int pixels : {1, 2, 4, 7}) {
      if (width == 0 || (pixels > 2 && taps > 25) || pixels * width > 32) continue;
      const auto loads = static_cast<double>(plane->window[0] * ((pixels - 1) * plane->strides[1] + plane->window[1]));
      const auto cost = [=, count = product(step.outputs[0].shape)](const SizeValues& sizes) {
        const double work =
            (loads + static_cast<double>(taps)) * (width + 4) + static_cast<double>(taps * pixels * width);
        const double threads = static_cast<double>(count.evaluate(sizes)) / (width * pixels);
        return 1.5e-6 + work * (1.5e-9 + threads * 6e-14);
      };
      tactics.push_back({format("window_{}x{}", pixels, width), cost,
                         [&device, width, pixels](const Step& own, WeightPacker& weights) {
                           return prepare_window(device, own, weights, width, pixels);
                         }});
    }
  }
  return tactics;
}

}  // namespace camshaft::cuda

// Elementwise programs, and the simple kinds of node whose every result a thread works out alone.
#include <cmath>

#include "cuda/tactics/tactics.h"
#include "plan/norms.h"
#include "plan/views.h"

namespace camshaft::cuda {
namespace {

constexpr int threads = 128;

int widest_vector(const Operand& output, const Dim& columns) {
  return power_of_two_in(columns, size_of(output.dtype) <= 2 ? 8 : 4);
}

KernelCall finish_map(KernelWriter& writer, const Program& program, int width) {
  write_extent(writer, program.shape, width);
  writer.flag("has_anchor", writer.step().anchor != nullptr);
  write_epilogue(writer, program, width);
  return writer.finish({.blocks = ceil_div(product(program.shape), Dim(width * threads)), .threads = threads});
}

Tactics computed(Device& device, std::string name, int width, const Compute& compute) {
  return only_tactic(std::move(name), [&device, width, compute](const Step& step) {
    return make_kernel(device, step, {compute_call(device, step, width, compute)});
  });
}

std::string concat_body(KernelWriter& writer, const Names& at, int width) {
  const int axis = writer.step().as<Concat>()->axis;
  std::string body;
  Dim start = 0;
  for (const Operand& part : writer.step().inputs) {
    Names inside = at;
    inside[axis] = format("{} - {}", at[axis], writer.size(start));
    start = start + part.shape[axis];
    body += format("if ({} < {}) return {};\n", at[axis], writer.size(start), vector_at(writer, part, inside, width));
  }
  return body;
}

std::string pad_body(KernelWriter& writer, const Names& at, int width) {
  const Pad& pad = *writer.step().as<Pad>();
  const Operand& x = writer.step().inputs[0];
  std::string body =
      format("for (auto& fill : result.values) fill = {};\n", writer.element(writer.step().inputs[1], {}));
  Names inside = at;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (pad.before[axis] == 0 && pad.after[axis] == 0) continue;
    inside[axis] = format("j{}", axis);
    const std::string shifted = format("{} - {}", at[axis], writer.size(pad.before[axis]));
    body += format("const int {} = pad_{}({}, {});\n", inside[axis],
                   enum_names(pad.mode)[static_cast<size_t>(pad.mode)], shifted, writer.size(x.shape[axis]));
    body += format("if ({} < 0) return result;\n", inside[axis]);
  }
  return body + format("result = {};\n", vector_at(writer, x, inside, width));
}

std::string arg_reduce_body(KernelWriter& writer, const Names& at) {
  const ArgReduce& op = *writer.step().as<ArgReduce>();
  const Operand& x = writer.step().inputs[0];
  Names moving = at;
  moving[op.axis] = "k";
  return format(
      "{} best = {};\nfor (int k = 1; k < {}; ++k) {{\n  const auto x = {};\n  if ({}) best = x, result[0] = k;\n}}\n",
      computed_type(x.dtype), writer.element(x, at), writer.size(x.shape[op.axis]), writer.element(x, moving),
      format(op.last ? "!beats(best, x, {})" : "beats(x, best, {})", op.largest));
}

std::string moments_body(KernelWriter& writer, Names at) {
  at.back() = format("{} * {} + i", at[0], RowMoments::band);
  at.erase(at.begin());
  return format("for (int i = 0; i < {}; ++i) {{\n  const f32 x = {};\n  result[0] += x, result[1] += x * x;\n}}\n",
                RowMoments::band, writer.element(writer.step().inputs[0], at));
}

std::string sizes_body(KernelWriter& writer) {
  std::string body;
  int index = 0;
  for (const Dim& value : writer.step().as<Sizes>()->values) {
    body += format("if (row * columns() + column == {}) result[0] = {};\n", index++, writer.wide_size(value));
  }
  return body;
}

/// How many results a thread can take at once without straddling two parts.
int concat_width(const Step& step) {
  int width = widest_vector(step.outputs[0], step.outputs[0].shape.back());
  for (const Operand& part : step.inputs) width = power_of_two_in(part.shape.back(), width);
  return width;
}

}  // namespace

Tactics only_tactic(std::string name, std::function<std::unique_ptr<Kernel>(const Step&)> prepare) {
  return {{.name = std::move(name),
           .prepare = [prepare = std::move(prepare)](const Step& step, WeightPacker&) { return prepare(step); }}};
}

std::string vector_at(KernelWriter& writer, const Operand& operand, const Names& coordinates, int width) {
  const std::string address = format("{} + {}", writer.pointer(operand), writer.offset(coordinates, operand.strides));
  if (is_aligned(operand, width)) return format("unpack<{}>(load_aligned<{}>({}))", width, width, address);
  return format("load_strided<{}>({}, {})", width, address, writer.size(operand.strides.back()));
}

KernelCall compute_call(Device& device, const Step& step, int width, const Compute& compute) {
  KernelWriter writer(device, step, "map.cuh", "map");
  const Operand& output = step.outputs[0];
  const Program program = step.epilogue.empty() ? anchor_program(output) : step.epilogue;
  Names coordinates;
  if (output.rank() > 0) {
    coordinates = writer.coordinates("row", std::span(output.shape).first(output.rank() - 1));
    coordinates.emplace_back("column");
  }
  const std::string type = format("Vector<{}, {}>", computed_type(program.code[0].dtype), width);
  writer.line("DEVICE {0} compute(int row, int column) const {{\n{0} result = {{}};\n{1}return result;\n  }}", type,
              compute(writer, coordinates));
  return finish_map(writer, program, width);
}

Step partial_step(const Step& step, int parts, const Dim& rows, const Dim& columns) {
  const DType dtype = step.anchor->types[0].dtype;
  Step partial = step;
  partial.outputs = {dense_operand(scratch_buffer, is_half(dtype) ? DType::f32 : dtype, {parts * rows, columns})};
  partial.epilogue = anchor_program(partial.outputs[0]);
  return partial;
}

KernelCall combine_call(Device& device, const Step& step, const Step& partial, int parts, Reduction reduction,
                        const Dim& count) {
  const Operand& output = step.outputs[0];
  const int width = power_of_two_in(output.rank() > 0 ? output.shape.back() : 1, 4);
  return compute_call(device, step, width, [&](KernelWriter& writer, const Names&) {
    const std::string body = format(
        "const auto* first = {0} + (row * columns() + column);\nresult = unpack(load_aligned<width>(first));\n"
        "#pragma unroll 16\nfor (int part = 1; part < {1}; ++part) {{\n"
        "  const auto x = load_aligned<width>(first + i64(part) * (rows() * columns()));\n"
        "  for (int i = 0; i < width; ++i) result[i] = {2}::combine(result[i], x[i]);\n}}\n",
        writer.pointer(partial.outputs[0]), parts, reducer_name(reduction));
    return reduction != Reduction::mean
               ? body
               : body + format("for (auto& x : result.values) x = mean_of(x, {});\n", writer.size(count));
  });
}

double combine_seconds(int parts, int64_t results) {
  if (parts == 1) return 0;
  if (results >= index_limit / parts) return INFINITY;
  return 1.3e-6 + parts * (0.02e-6 + static_cast<double>(results) * 3e-12);
}

KernelCall map_call(Device& device, const Step& step) {
  KernelWriter writer(device, step, "map.cuh", "map");
  const Program program = merge_last_axes(step.epilogue);
  return finish_map(writer, program, widest_vector(step.outputs[0], program.shape.back()));
}

Tactics map_tactics(Device& device, const Step& step) {
  if (step.anchor == nullptr)
    return only_tactic("map", [&device](const Step& own) { return make_kernel(device, own, {map_call(device, own)}); });
  // Each part and size is a word of the kernel's argument, which has room for a few hundred.
  constexpr size_t max_parts = 96;
  if (step.as<Concat>() != nullptr && step.inputs.size() <= max_parts) {
    const int width = concat_width(step);
    return computed(device, "concat", width,
                    [width](KernelWriter& writer, const Names& at) { return concat_body(writer, at, width); });
  }
  if (const auto* pad = step.as<Pad>()) {
    const bool pads_last = pad->before.empty() || pad->before.back() != 0 || pad->after.back() != 0;
    const int width = pads_last ? 1 : widest_vector(step.outputs[0], step.outputs[0].shape.back());
    return computed(device, "pad", width,
                    [width](KernelWriter& writer, const Names& at) { return pad_body(writer, at, width); });
  }
  if (step.as<ArgReduce>() != nullptr && is_computable(step.inputs[0].dtype))
    return computed(device, "arg_reduce", 1, arg_reduce_body);
  if (const auto* sizes = step.as<Sizes>(); sizes != nullptr && sizes->values.size() <= max_parts) {
    return computed(device, "sizes", 1, [](KernelWriter& writer, const Names&) { return sizes_body(writer); });
  }
  if (step.as<RowMoments>() != nullptr) return computed(device, "moments", 2, moments_body);
  if (const auto* random = step.as<Random>()) {
    return computed(device, "random", 1, [stream = random->stream](KernelWriter& writer, const Names&) {
      return format("result[0] = random_uniform({}, {}, row * columns() + column);\n", writer.seed(),
                    writer.wide_size(stream));
    });
  }
  return {};
}

}  // namespace camshaft::cuda

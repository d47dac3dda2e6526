// Gathers, scatters, scans and sorts.
#include "cuda/tactics/tactics.h"

namespace camshaft::cuda {
namespace {

Names part_of(const Names& names, size_t first, size_t end) { return {names.begin() + first, names.begin() + end}; }

Names joined(Names a, const Names& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Names with(Names names, int axis, std::string name) {
  names[axis] = std::move(name);
  return names;
}

Dims with(Dims shape, int axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

/// Declares the index at `at`, checked against an axis of x, as the variable `name`. An empty x has nothing to read.
std::string read_index(KernelWriter& writer, std::string_view name, const Names& at, int axis, std::string_view bail) {
  const Operand &x = writer.step().inputs[0], &indices = writer.step().inputs[1];
  return format("const int {} = {};\nif ({} == 0) {};\n", name,
                writer.checked_index(writer.element(indices, at), x.shape[axis]), writer.size(x.shape[axis]), bail);
}

/// The coordinates in x that the result, or update, at `at` stands for, given the code that reads its indices.
Names slice_coordinates(KernelWriter& writer, const Names& at, int batch_axes, std::string_view bail,
                        std::string& code) {
  const Operand& indices = writer.step().inputs[1];
  const size_t leading = indices.rank() - 1;
  Names inside = part_of(at, 0, batch_axes);
  for (int k = 0; k < indices.shape.back().value(); ++k) {
    inside.push_back(format("j{}", k));
    code += read_index(writer, inside.back(), joined(part_of(at, 0, leading), {format("{}", k)}), batch_axes + k, bail);
  }
  return joined(inside, part_of(at, leading, at.size()));
}

std::string gather_body(KernelWriter& writer, const Names& at, int width) {
  const Step& step = writer.step();
  std::string code;
  Names inside;
  if (const auto* gather = step.as<Gather>()) {
    const size_t end = gather->axis + step.inputs[1].rank();
    code = read_index(writer, "j", part_of(at, gather->axis, end), gather->axis, "return result");
    inside = joined(joined(part_of(at, 0, gather->axis), {"j"}), part_of(at, end, at.size()));
  } else if (const auto* elements = step.as<GatherElements>()) {
    code = read_index(writer, "j", at, elements->axis, "return result");
    inside = with(at, elements->axis, "j");
  } else {
    inside = slice_coordinates(writer, at, step.as<GatherNd>()->batch_axes, "return result", code);
  }
  return code + format("result = {};\n", vector_at(writer, step.inputs[0], inside, width));
}

/// A gather copies whole vectors if the last axis of x is not an indexed one.
int gather_width(const Step& step) {
  const Operand& x = step.inputs[0];
  int indexed_end = x.rank();
  if (const auto* gather = step.as<Gather>()) indexed_end = gather->axis + 1;
  if (const auto* nd = step.as<GatherNd>())
    indexed_end = nd->batch_axes + static_cast<int>(step.inputs[1].shape.back().value());
  return indexed_end < x.rank() ? power_of_two_in(x.shape.back(), size_of(x.dtype) <= 2 ? 8 : 4) : 1;
}

/// A call with a thread for each element of `shape`, which runs what `body` makes of its coordinates.
KernelCall visit_call(Device& device, const Step& step, const Dims& shape, const Compute& body) {
  constexpr int threads = 128;
  KernelWriter writer(device, step, "map.cuh", "for_each");
  writer.getter("count", product(shape));
  writer.line("DEVICE void visit(int index) const {{\n{}  }}", body(writer, writer.coordinates("index", shape)));
  return writer.finish({.blocks = ceil_div(product(shape), Dim(threads)), .threads = threads});
}

std::string assignment(KernelWriter& writer, const Operand& output, const Names& at, std::string_view value) {
  return format("{}[{}] = narrow<{}>({});\n", writer.pointer(output), writer.offset(at, output.strides),
                stored_type(output.dtype), value);
}

std::string scatter_update(KernelWriter& writer, Combine combine, const Names& from, const Names& to) {
  const Operand& output = writer.step().outputs[0];
  const std::string update = writer.element(writer.step().inputs[2], from);
  if (combine == Combine::replace) return assignment(writer, output, to, update);
  return assignment(
      writer, output, to,
      format("fn::{}({}, {})", enum_names(combine)[static_cast<size_t>(combine)], writer.element(output, to), update));
}

/// Updates that may meet at one place are applied by one thread, in order.
KernelCall scatter_call(Device& device, const Step& step) {
  const Dims& shape = step.inputs[2].shape;
  if (const auto* scatter = step.as<ScatterElements>()) {
    return visit_call(device, step, with(shape, scatter->axis, 1), [&](KernelWriter& writer, const Names& line) {
      const Names at = with(line, scatter->axis, "k");
      const std::string read = read_index(writer, "j", at, scatter->axis, "return");
      return format("for (int k = 0; k < {}; ++k) {{\n{}{}}}\n", writer.size(shape[scatter->axis]), read,
                    scatter_update(writer, scatter->combine, at, with(line, scatter->axis, "j")));
    });
  }
  // Replacing takes no turns: a model may not replace one place twice.
  const Combine combine = step.as<ScatterNd>()->combine;
  const size_t serial_axes = combine == Combine::replace ? 0 : step.inputs[1].rank() - 1;
  const Dims serial(shape.begin(), shape.begin() + serial_axes);
  return visit_call(device, step, {shape.begin() + serial_axes, shape.end()},
                    [&](KernelWriter& writer, const Names& rest) {
                      const Names at = joined(writer.coordinates("k", serial), rest);
                      std::string read;
                      const Names to = slice_coordinates(writer, at, 0, "return", read);
                      return format("for (int k = 0; k < {}; ++k) {{\n{}{}}}\n", writer.size(product(serial)), read,
                                    scatter_update(writer, combine, at, to));
                    });
}

std::unique_ptr<Kernel> prepare_scatter(Device& device, const Step& step) {
  const auto copy = [&](KernelWriter& writer, const Names& at) {
    return format("result = {};\n", vector_at(writer, step.inputs[0], at, 1));
  };
  return make_kernel(device, step, {compute_call(device, step, 1, copy), scatter_call(device, step)});
}

std::unique_ptr<Kernel> prepare_scan(Device& device, const Step& step) {
  const Scan& scan = *step.as<Scan>();
  const Operand& x = step.inputs[0];
  const auto body = [&](KernelWriter& writer, const Names& line) {
    const std::string size = writer.size(x.shape[scan.axis]);
    const Names at = with(line, scan.axis, scan.reverse ? format("({} - 1 - k)", size) : "k");
    const std::string add =
        format("total = {}::combine(total, {});\n", reducer_name(scan.reduction), writer.element(x, at));
    const std::string write = assignment(writer, step.outputs[0], at, "total");
    return format("auto total = {}::start<{}>();\nfor (int k = 0; k < {}; ++k) {{\n{}}}\n",
                  reducer_name(scan.reduction), computed_type(x.dtype), size,
                  scan.exclusive ? write + add : add + write);
  };
  return make_kernel(device, step, {visit_call(device, step, with(x.shape, scan.axis, 1), body)});
}

/// Each element counts those that come before it, and gives up once it is too late to be wanted.
std::unique_ptr<Kernel> prepare_sort(Device& device, const Step& step) {
  const Sort& sort = *step.as<Sort>();
  const Operand& x = step.inputs[0];
  const auto body = [&](KernelWriter& writer, const Names& at) {
    std::string code =
        format("const auto x = {};\nconst int own = {};\nint place = 0;\n", writer.element(x, at), at[sort.axis]);
    code += format("for (int k = 0; k < {}; ++k) {{\n  const auto y = {};\n", writer.size(x.shape[sort.axis]),
                   writer.element(x, with(at, sort.axis, "k")));
    code += format("  place += k < own ? !sorts_before(x, y, {0}) : sorts_before(y, x, {0});\n", sort.descending);
    code += format("  if (place >= {}) return;\n}}\n", writer.size(sort.count));
    const Names to = with(at, sort.axis, "place");
    code += assignment(writer, step.outputs[0], to, "x");
    return code + assignment(writer, step.outputs[1], to, "own");
  };
  return make_kernel(device, step, {visit_call(device, step, x.shape, body)});
}

}  // namespace

Tactics indexing_tactics(Device& device, const Step& step) {
  const auto tactic = [&](const char* name, auto* prepare) {
    return only_tactic(name, [&device, prepare](const Step& own) { return prepare(device, own); });
  };
  if (step.as<Gather>() != nullptr || step.as<GatherElements>() != nullptr || step.as<GatherNd>() != nullptr) {
    return only_tactic("gather", [&device](const Step& own) {
      const int width = gather_width(own);
      const auto body = [&](KernelWriter& writer, const Names& at) { return gather_body(writer, at, width); };
      return make_kernel(device, own, {compute_call(device, own, width, body)});
    });
  }
  if (step.inputs.empty() || !is_computable(step.inputs[0].dtype)) return {};
  if (step.as<ScatterElements>() != nullptr || step.as<ScatterNd>() != nullptr)
    return tactic("scatter", prepare_scatter);
  if (step.as<Scan>() != nullptr) return tactic("scan", prepare_scan);
  if (step.as<Sort>() != nullptr) return tactic("sort", prepare_sort);
  return {};
}

}  // namespace camshaft::cuda

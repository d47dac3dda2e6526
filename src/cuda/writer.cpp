#include "cuda/writer.h"

#include <algorithm>

namespace camshaft::cuda {
namespace {

Word address_of(const Operand& operand) {
  return {.kind = Word::Kind::buffer, .buffer = operand.buffer, .value = operand.offset * size_of(operand.dtype)};
}

}  // namespace

bool is_computable(DType dtype) {
  return !is_object(dtype) && (is_floating(dtype) ? bits_of(dtype) > 8 : bits_of(dtype) >= 8);
}

std::string_view stored_type(DType dtype) {
  if (is_computable(dtype)) return to_string(dtype);
  if (is_object(dtype)) return "";
  return is_integer(dtype) && is_signed(dtype) ? "i8" : "u8";
}

std::string_view computed_type(DType dtype) { return is_half(dtype) ? "f32" : stored_type(dtype); }

int power_of_two_in(const Dim& size, int limit) {
  while (limit > 1 && !exact_quotient(size, limit)) limit /= 2;
  return limit;
}

bool is_aligned(const Operand& operand, int width) {
  if (width == 1) return true;
  if (operand.rank() == 0 || operand.strides.back() != 1) return false;
  const int elements = std::min(width, static_cast<int>(16 / size_of(operand.dtype)));
  const auto is_multiple = [&](const Dim& size) { return power_of_two_in(size, elements) == elements; };
  return is_multiple(operand.offset) && std::all_of(operand.strides.begin(), operand.strides.end() - 1, is_multiple);
}

std::string literal(DType dtype, double number, int64_t integer) {
  if (dtype == DType::f64) return format("__longlong_as_double({:#x}ull)", std::bit_cast<uint64_t>(number));
  if (is_floating(dtype)) return format("__uint_as_float({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(number)));
  return format("{}({:#x}ull)", computed_type(dtype), static_cast<uint64_t>(integer));
}

KernelWriter::KernelWriter(Device& device, const Step& step, std::string_view header, std::string_view function)
    : device_(device), step_(step), header_(header), function_(function) {}

void KernelWriter::tensor_map(const Operand& operand, MapLayout layout) {
  map_ = std::move(layout);
  map_->address = address_of(operand);
  map_->dtype = operand.dtype;
}

std::string KernelWriter::word(Word added) {
  const bool is_pointer = added.is_pointer();
  std::vector<Word>& words = is_pointer ? pointers_ : numbers_;
  auto found = std::ranges::find_if(words, [&](const Word& other) {
    return other.kind == added.kind && other.buffer == added.buffer && other.value == added.value &&
           other.packed == added.packed;
  });
  if (found == words.end()) found = words.insert(words.end(), std::move(added));
  return format("{}[{}]", is_pointer ? "pointers" : "numbers", found - words.begin());
}

std::string KernelWriter::size(const Dim& value) {
  if (!value.is_static()) return format("int({})", wide_size(value));
  return format(value.value() < 0 ? "({})" : "{}", static_cast<int>(value.value()));
}

std::string KernelWriter::wide_size(const Dim& value) {
  return value.is_static() ? literal(DType::i64, 0, value.value()) : word({.value = value});
}

std::string KernelWriter::pointer(const Operand& operand) {
  return format("static_cast<{}*>({})", stored_type(operand.dtype), word(address_of(operand)));
}

std::string KernelWriter::pointer(std::shared_ptr<const void> packed, std::string_view type) {
  return format("static_cast<const {}*>({})", type, word({.kind = Word::Kind::packed, .packed = std::move(packed)}));
}

std::string KernelWriter::seed() { return word({.kind = Word::Kind::seed}); }

std::string KernelWriter::checked_index(std::string_view index, const Dim& limit) {
  // The place is an argument, so that steps that differ only in it share their code.
  const std::string fault = word({.kind = Word::Kind::fault}),
                    place = word({.value = register_place(describe(*step_.anchor))});
  return format("checked_index({}, {}, static_cast<i64*>({}), {})", index, size(limit), fault, place);
}

std::vector<std::string> KernelWriter::coordinates(std::string_view index, std::span<const Dim> shape) {
  std::vector<std::string> result(shape.size(), "0");
  // A size of 0 leaves no elements to ask about, but as a literal it would not compile.
  const auto divisor = [&](const Dim& value) { return format("u32({})", size(value == 0 ? 1 : value)); };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Dim inner = product(shape.subspan(axis + 1));
    std::string text = format("u32({})", index);
    if (inner != 1) text += format(" / {}", divisor(inner));
    if (product(shape.first(axis)) != 1) text += format(" % {}", divisor(shape[axis]));
    result[axis] = format("static_cast<int>({})", text);
  }
  return result;
}

std::string KernelWriter::offset(std::span<const std::string> coordinates, std::span<const Dim> strides) {
  std::vector<std::string> terms;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    if (strides[axis] == 0 || coordinates[axis] == "0") continue;
    terms.push_back(strides[axis] == 1 ? coordinates[axis]
                                       : format("({}) * {}", coordinates[axis], size(strides[axis])));
  }
  return terms.empty() ? "0" : format("({})", join(terms, " + "));
}

std::string KernelWriter::offset(std::string_view index, std::span<const Dim> shape, std::span<const Dim> strides) {
  Dims merged_shape, merged_strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (merged_shape.empty() || merged_strides.back() != strides[axis] * shape[axis]) {
      merged_shape.emplace_back(1);
      merged_strides.emplace_back();
    }
    merged_shape.back() = merged_shape.back() * shape[axis];
    merged_strides.back() = strides[axis];
  }
  if (std::ranges::count(merged_strides, Dim(0)) == std::ssize(merged_strides)) return "0";
  return offset(coordinates(index, merged_shape), merged_strides);
}

std::string KernelWriter::element(const Operand& operand, std::span<const std::string> coordinates) {
  return format("widen({}[{}])", pointer(operand), offset(coordinates, operand.strides));
}

KernelCall KernelWriter::finish(const Geometry& geometry) {
  std::string entry = format("{}_{}", function_, kind_of(step_)).substr(0, 60);
  std::ranges::replace(entry, '+', '_');
  std::string source = format("#include \"{}\"\n\nstruct Step {{\n", header_);
  if (map_) source += "  TensorMap map;\n";
  source +=
      format("  void* pointers[{}];\n  i64 numbers[{}];\n", pointers_.size(), std::max<size_t>(numbers_.size(), 1));
  source += format("  static constexpr int threads = {};\n{}}};\n\n", geometry.threads, members_);
  source += format("// with {} bytes of dynamic shared memory\nextern \"C\" __global__ void ", geometry.shared_bytes);
  if (geometry.cluster > 1) source += format("__cluster_dims__({}, 1, 1) ", geometry.cluster);
  source += format("__launch_bounds__({}, {})\n{}(const __grid_constant__ Step step) {{ {}(step); }}\n",
                   geometry.threads, geometry.resident_blocks, entry, function_);
  std::vector<Word> words = pointers_;
  words.insert(words.end(), numbers_.begin(), numbers_.end());
  KernelCall call{device_.request_code(std::move(source), std::move(entry), geometry.shared_bytes), geometry, map_,
                  std::move(words)};

  for (const Operand* operand : step_.operands()) {
    if (!operand->is_fixed) call.reads.push_back(operand->buffer);
  }
  const auto is_scratch = [](const Word& word) {
    return word.kind == Word::Kind::buffer && word.buffer == scratch_buffer;
  };
  if (std::ranges::any_of(pointers_, is_scratch) || (map_ && is_scratch(map_->address)))
    call.reads.push_back(scratch_buffer);
  for (const Operand& output : step_.outputs) {
    call.writes.push_back(output.buffer);
    if (output.buffer != scratch_buffer) continue;
    call.scratch_count = product(output.shape);
    // A kernel may be given the address of an empty operand.
    call.scratch_bytes = call.scratch_count * size_of(output.dtype) + 1;
  }
  return call;
}

}  // namespace camshaft::cuda

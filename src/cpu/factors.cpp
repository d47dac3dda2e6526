#include "cpu/factors.h"

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "plan/analysis.h"
#include "plan/weights.h"

namespace camshaft::cpu {
namespace {

constexpr int64_t elements_per_word(Format format) {
  return format == Format::f32 ? 1 : (format >= Format::u8i8 ? 4 : 2);
}

/// The formats of bytes take a signed left factor with 128 added.
bool is_shifted(Format format, DType left) { return format >= Format::u8i8 && left == DType::i8; }

DType left_type(Format format, DType given) {
  switch (format) {
    case Format::f32: return DType::f32;
    case Format::bf16: return DType::bf16;
    case Format::i16: return DType::i16;
    case Format::u8i8:
    case Format::u8i7: break;
  }
  return given;
}

/// The operand with its last axis split in two.
Operand split_groups(Operand operand, const Array& array, int64_t groups) {
  const int64_t channels = array.size(-1) / groups;
  operand.shape.back() = groups;
  operand.shape.emplace_back(channels);
  operand.strides.back() = channels * array.stride(-1);
  operand.strides.emplace_back(array.stride(-1));
  return operand;
}

/// The matrix unit, unless its squares would hold too much padding. Its processors are slow at bf16 in vectors.
const MatrixUnit* quicker_unit(const Routines& routines, Format format, const Matrices& matrices) {
  const int64_t least_depth = format == Format::bf16 ? square / 4 : square;
  return matrices.taps * words_for(format, matrices.channels) >= least_depth ? routines.unit_for(format) : nullptr;
}

}  // namespace

std::optional<Format> product_format(const Device& device, const Step& step) {
  const Operand &left = step.inputs[0], &right = step.inputs[1];
  const auto is_byte = [](DType dtype) { return dtype == DType::i8 || dtype == DType::u8; };
  if (is_byte(left.dtype) && is_byte(right.dtype))
    return right.dtype == DType::i8 && device.routines.has(Format::u8i8) ? Format::u8i8 : Format::i16;
  if (right.dtype != DType::f32) return std::nullopt;
  const bool rounds = step.precision == Precision::bf16 && right.is_weight && device.routines.has(Format::bf16);
  if (rounds && (left.dtype == DType::f32 || left.dtype == DType::bf16)) return Format::bf16;
  return left.dtype == DType::f32 ? std::optional(Format::f32) : std::nullopt;
}

Format quickest_format(const Device& device, const Step& step, Format format) {
  const Operand& right = step.inputs[1];
  if (format != Format::i16 || right.dtype != DType::i8 || !right.is_weight || !device.routines.has(Format::u8i7))
    return format;
  const Tensor values = evaluate_weight(behind_views(step.anchor->inputs[1]), DType::i8);
  return std::ranges::all_of(values.values<int8_t>(), [](int x) { return std::abs(x) <= 64; }) ? Format::u8i7 : format;
}

int64_t words_for(Format format, int64_t elements) { return ceil_div(elements, elements_per_word(format)); }

// ---- LeftFactor ----

LeftFactor::LeftFactor(CpuLaunch& launch, const Operand& operand, const SizeValues& sizes, Format format,
                       int64_t groups, ByRows by_rows)
    : launch_(launch),
      array_(operand, sizes),
      shape_(array_.shape),
      strides_(array_.strides),
      shifted_(is_shifted(format, operand.dtype)) {
  const int64_t per_word = elements_per_word(format), channels = array_.size(-1) / groups;
  const DType dtype = left_type(format, operand.dtype);
  shape_.back() = groups * words_for(format, channels);
  const bool whole_words =
      channels % per_word == 0 && array_.offset % per_word == 0 &&
      std::all_of(strides_.begin(), strides_.end() - 1, [&](int64_t s) { return s % per_word == 0; });
  if (dtype == operand.dtype && !shifted_ && whole_words && array_.is_contiguous(-1)) {
    for (int64_t& stride : strides_) stride /= per_word;
    return;
  }
  strides_ = dense_strides(shape_);
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) strides_[axis] = 0;
  }
  if (by_rows == ByRows::yes && groups == 1 && !shifted_ && channels > 0 && channels % per_word == 0 &&
      operand.is_dense()) {
    convert_rows_ = launch.routines.conversion(operand.dtype, dtype);
    if (convert_rows_ != nullptr) return;
  }

  Program program = load_program(split_groups(operand, array_, groups));
  if (shifted_) {
    program.code.push_back({.code = Instruction::Code::constant, .dtype = DType::i8, .integer = -128});
    program.code.push_back({Instruction::Code::apply, DType::i8, Function::bit_xor, {0, 1, -1}});
  }
  Shape padded = evaluate(program.shape, sizes);
  padded.back() = round_up(channels, per_word);
  copy_.emplace(launch, program, sizes, dtype, dense_strides(padded));
  copied_ = launch.reserve(element_count(shape_) * int64_t{sizeof(float)});
  // The rest of a last word meets zeros in the right factor, but must not be NaN.
  if (format == Format::bf16 && channels % per_word != 0) words_to_clear_ = element_count(shape_);
}

void LeftFactor::reserve_rows(CpuLaunch& launch, int64_t rows) {
  if (convert_rows_ != nullptr) copied_ = launch.reserve_for_each_thread(rows * shape_.back() * int64_t{sizeof(float)});
}

const float* LeftFactor::rows(const Frame& frame, int64_t offset, int64_t count, int thread, bool again) const {
  if (convert_rows_ == nullptr) return data(frame) + offset;
  // Every conversion is to a type of two elements to a word.
  auto* converted = copied_.in<float>(frame, thread);
  const Rows given(array_.data<char>(frame) + 2 * offset * array_.element_size, 0);
  if (!again) convert_rows_({.in = {given}, .out = {converted, 0}, .rows = 1, .columns = 2 * count * shape_.back()});
  return converted;
}

void LeftFactor::prepare(const Frame& frame) const {
  if (!copy_) return;
  auto* copied = copied_.in<float>(frame);
  launch_.share(words_to_clear_, 1,
                [&](int64_t begin, int64_t end, int) { std::fill(copied + begin, copied + end, 0.0f); });
  copy_->run(frame, copied);
}

float LeftFactor::zero() const { return std::bit_cast<float>(shifted_ ? 0x80808080U : 0U); }

// ---- Panels ----

Panels::Panels(const Routines& routines, Format format, bool shifted, const Matrices& matrices, const MatrixUnit* unit)
    : format_(format),
      shifted_(shifted),
      unit_(unit),
      lanes_(unit != nullptr ? square : routines.lanes),
      width_(routines.panel_width),
      matrices_(element_count(matrices.batch.shape)),
      columns_(matrices.columns),
      given_depth_(matrices.taps * words_for(format, matrices.channels)),
      height_((unit != nullptr ? whole_squares(given_depth_) : given_depth_) + (shifted ? 1 : 0)),
      matrix_words_(round_up(columns_, lanes_) * height_) {}

/// Calls `visit(place in the matrix, place in the panel, column in the panel)`, with places counted in elements.
template <class Visit>
void Panels::for_each_element(const Matrices& matrices, int64_t panel, Visit visit) const {
  const int64_t per_word = elements_per_word(format_), tap_words = words_for(format_, matrices.channels);
  const int64_t count = columns(panel), column_stride = matrices.column_stride;
  const int64_t strip = unit_ != nullptr ? square : stride(panel);
  for (int64_t tap = 0; tap < matrices.taps; ++tap) {
    for (int64_t channel = 0; channel < matrices.channels; ++channel) {
      const int64_t outside = (tap * matrices.channels + channel) * matrices.row_stride + column(panel) * column_stride;
      int64_t inside = (tap * tap_words + channel / per_word) * strip * per_word + channel % per_word;
      for (int64_t first = 0; first < count; first += strip, inside += (depth() - 1) * strip * per_word) {
        for (int64_t i = first, end = std::min(count, first + strip); i < end; ++i)
          visit(outside + i * column_stride, inside + i * per_word, i);
      }
    }
  }
}

void Panels::pack(const Routines& routines, const Matrices& source, DType dtype, const void* from, int64_t panel,
                  float* to) const {
  const int64_t row_bytes = stride(panel) * int64_t{sizeof(float)};
  if (height_ == 0) return;
  if (format_ != Format::f32 || columns(panel) != stride(panel)) std::memset(to, 0, height_ * row_bytes);
  if (format_ == Format::f32) {
    // A band of rows at a time, so that a transposition stays in the cache.
    constexpr int64_t band = 64;
    for (int64_t row = 0; row < height_; row += band) {
      const float* first =
          static_cast<const float*>(from) + row * source.row_stride + column(panel) * source.column_stride;
      routines.copy_words({.in = {Rows(first, source.row_stride * int64_t{sizeof(float)})},
                           .out = {to + row * stride(panel), row_bytes},
                           .rows = std::min(band, height_ - row),
                           .columns = columns(panel),
                           .step = source.column_stride});
    }
    return;
  }
  const auto copy = [&]<class From, class To>(const From* elements, To* packed) {
    for_each_element(source, panel,
                     [=](int64_t outside, int64_t inside, int64_t) { packed[inside] = elements[outside]; });
  };
  const auto* signed_bytes = static_cast<const int8_t*>(from);
  auto* shorts = reinterpret_cast<int16_t*>(to);
  if (format_ == Format::bf16)
    copy(static_cast<const int16_t*>(from), shorts);
  else if (format_ >= Format::u8i8)
    copy(signed_bytes, reinterpret_cast<int8_t*>(to));
  else if (dtype == DType::i8)
    copy(signed_bytes, shorts);
  else
    copy(static_cast<const uint8_t*>(from), shorts);
  if (!shifted_) return;
  auto* corrections = reinterpret_cast<uint32_t*>(to + depth() * stride(panel));
  for_each_element(source, panel,
                   [=](int64_t outside, int64_t, int64_t i) { corrections[i] -= 128 * signed_bytes[outside]; });
}

void Panels::pack_all(const Device& device, const Matrices& source, DType dtype, const void* from, float* to) const {
  const auto element_size = static_cast<int64_t>(size_of(dtype));
  device.pool->run(matrices_ * count(), [&](int64_t task, int) {
    const int64_t matrix = task / count(), panel = task % count();
    pack(device.routines, source, dtype, static_cast<const char*>(from) + source.batch.offset(0, matrix) * element_size,
         panel, to + offset(matrix, panel));
  });
}

void Panels::unpack_all(const Matrices& target, const float* from, Tensor& to) const {
  const auto copy = [&]<class From, class To>(const From*, To*) {
    for (int64_t matrix = 0; matrix < matrices_; ++matrix) {
      To* elements = static_cast<To*>(to.data()) + target.batch.offset(0, matrix);
      for (int64_t panel = 0; panel < count(); ++panel) {
        const auto* packed = reinterpret_cast<const From*>(from + offset(matrix, panel));
        for_each_element(target, panel, [=](int64_t outside, int64_t inside, int64_t) {
          elements[outside] = static_cast<To>(packed[inside]);
        });
      }
    }
  };
  constexpr uint8_t* bytes = nullptr;
  constexpr uint16_t* shorts = nullptr;
  switch (format_) {
    case Format::f32: return copy(from, static_cast<float*>(nullptr));
    case Format::bf16: return copy(shorts, shorts);
    case Format::i16: return copy(shorts, bytes);
    case Format::u8i8:
    case Format::u8i7: return copy(bytes, bytes);
  }
}

// ---- RightFactor ----

RightFactor::RightFactor(const Device& device, const Step& step, Format format, MatrixFinder find,
                         WeightPacker* weights)
    : device_(device),
      operand_(step.inputs[1]),
      format_(format),
      shifted_(is_shifted(format, step.inputs[0].dtype)),
      find_(std::move(find)) {
  if (weights == nullptr || !operand_.is_weight) return;
  const Shape shape = to_shape(operand_.shape);
  const Matrices dense = find_(shape, dense_strides(shape)).value();
  const Panels panels(device.routines, format, shifted_, dense, quicker_unit(device.routines, format, dense));
  const DType dtype = format == Format::bf16 ? DType::bf16 : operand_.dtype;
  const auto pack = [&device, find = find_, panels, dense, dtype](const WeightView& weight, void* packed) {
    const std::optional<Matrices> strided = find(weight.shape, weight.strides);
    const Tensor tensor = strided ? weight.tensor : weight.dense();
    const char* first = static_cast<const char*>(tensor.data()) + (strided ? weight.offset * size_of(dtype) : 0);
    panels.pack_all(device, strided.value_or(dense), dtype, first, static_cast<float*>(packed));
  };
  const auto unpack = [panels, dense, dtype, shape](const void* packed) {
    Tensor tensor = Tensor::uninitialized(dtype, shape);
    panels.unpack_all(dense, static_cast<const float*>(packed), tensor);
    return tensor;
  };
  const std::string name = camshaft::format("panels {} {} {} {}", step.anchor->op.info().name, dense.batch.shape,
                                            static_cast<int>(format), shifted_);
  packed_ = weights->pack(operand_, {name, dtype, static_cast<size_t>(panels.bytes()), pack, unpack});
}

RightFactor::Bound::Bound(CpuLaunch& launch, const RightFactor& factor, const SizeValues& sizes, int64_t rows)
    : factor_(factor),
      array_(factor.operand_, sizes),
      matrices_(factor.find_(array_.shape, factor.packed_ ? dense_strides(array_.shape) : array_.strides).value()),
      panels_(launch.routines, factor.format_, factor.shifted_, matrices_,
              quicker_unit(launch.routines, factor.format_, matrices_)),
      in_place_(!factor.packed_ && factor.format_ == Format::f32 && rows <= 2 * tile_rows &&
                matrices_.column_stride == 1 && matrices_.columns % launch.routines.lanes == 0) {
  if (!factor.packed_ && !in_place_) packed_ = launch.reserve(panels_.bytes());
}

void RightFactor::Bound::prepare(const Frame& frame) {
  if (factor_.packed_) {
    data_ = static_cast<const float*>(factor_.packed_.get());
  } else if (in_place_) {
    data_ = array_.data<float>(frame);
  } else {
    data_ = packed_.in<float>(frame);
    panels_.pack_all(factor_.device_, matrices_, array_.dtype, array_.data<void>(frame), packed_.in<float>(frame));
  }
}

const float* RightFactor::Bound::panel(int64_t matrix, int64_t panel) const {
  return data_ +
         (in_place_ ? matrices_.batch.offset(0, matrix) + panels_.column(panel) : panels_.offset(matrix, panel));
}

}  // namespace camshaft::cpu

#include "cpu/finish.h"

#include <algorithm>
#include <cmath>

#include "cpu/operators.h"
#include "graph/inference.h"

namespace camshaft::cpu {

using Code = Instruction::Code;

/// Adding this changes nothing, not even the sign of a zero.
constexpr float no_offset = -0.0f;

/// A place on the way from a program's anchor through instructions that have only one user each. A `take` steps to
/// that user if it has the form asked for. A copy remembers a place to go back to.
class FinishPlan::Path {
 public:
  Path(const Program& program, const SizeValues& sizes)
      : program_(&program),
        sizes_(&sizes),
        place_(static_cast<int>(std::ranges::find_if(program.code, is_anchor) - program.code.begin())) {}

  int place() const { return place_; }
  bool is_at_end() const { return place_ + 1 == std::ssize(program_->code); }
  const Instruction& at(int place) const { return program_->code[place]; }

  bool take_cast(DType dtype) {
    const int user = only_user(*program_, place_);
    return step_if(user >= 0 && at(user).code == Code::cast && at(user).dtype == dtype);
  }
  bool take(Function function) { return step_if(user_applying(function) != nullptr); }

  /// Takes a function of two arguments if `read` makes something of the other argument, and gives that.
  template <class Read>
  auto take(Function function, Read read) {
    const Instruction* user = user_applying(function);
    auto other = user != nullptr ? read(at(user->arguments[user->arguments[0] == place_ ? 1 : 0])) : std::nullopt;
    step_if(other.has_value());
    return other;
  }
  std::optional<float> take_number(Function function) { return take(function, number); }
  /// A max with a number, or a relu.
  std::optional<float> take_lower_bound() { return take(Function::relu) ? 0 : take_number(Function::max); }

  static std::optional<float> number(const Instruction& given) {
    if (given.code != Code::constant || std::isnan(given.number)) return std::nullopt;
    return static_cast<float>(given.number);
  }
  /// What an instruction loads, if that is stored as `dtype`, and has neighbouring columns or else equal ones.
  std::optional<Matrix> matrix(const Instruction& given, DType dtype, bool may_broadcast = false) const {
    if (given.code != Code::load) return std::nullopt;
    const Array array(program_->operands[given.operand], *sizes_);
    Layout layout{array.shape, {array.strides}};
    const bool has_columns = array.is_contiguous(-1) || (may_broadcast && array.stride(-1) == 0);
    if (array.dtype != dtype || !has_columns || layout.merge(0, layout.rank() - 1) != 1) return std::nullopt;
    return Matrix{array, layout.strides[0][0]};
  }

 private:
  const Instruction* user_applying(Function function) const {
    const int user = only_user(*program_, place_);
    return user >= 0 && at(user).code == Code::apply && at(user).function == function ? &at(user) : nullptr;
  }
  bool step_if(bool wanted) {
    if (wanted) place_ = only_user(*program_, place_);
    return wanted;
  }

  const Program* program_;
  const SizeValues* sizes_;
  int place_;
};

FinishPlan::FinishPlan(const Step& step, const SizeValues& sizes, Finishes finishes)
    : output_{{step.outputs[0], sizes}, 0},
      sum_type_(step.as<Pool>() != nullptr ? DType::f32 : computed_type(step.anchor->types[0].dtype)) {
  output_.stride = output_.array.size(-1);
  Path path(step.epilogue, sizes);
  const bool may_take = finishes != Finishes::no && std::ranges::count_if(step.epilogue.code, is_anchor) == 1;
  if (may_take && sum_type_ == DType::f32)
    take_float_finish(path, finishes);
  else if (may_take && finishes == Finishes::narrow)
    take_rescaling(path);
  if (path.is_at_end() && (writes_narrow_output_ || output_.array.dtype == sum_type_)) return;
  rest_ = step.epilogue;
  rest_->code[path.place()] = {.code = Code::anchor, .dtype = path.at(path.place()).dtype};
}

void FinishPlan::take_float_finish(Path& path, Finishes finishes) {
  const bool is_narrow = finishes == Finishes::narrow;
  const auto addend = [&](const Instruction& given) {
    const std::optional<Matrix> narrow = is_narrow ? path.matrix(given, DType::bf16) : std::nullopt;
    return narrow ? narrow : path.matrix(given, DType::f32);
  };
  while (!residual_) {
    const std::optional<Matrix> found = path.take(Function::add, addend);
    if (!found) break;
    (found->stride == 0 && found->array.dtype == DType::f32 && !bias_ ? bias_ : residual_) = found;
  }
  limits_.lowest = path.take_lower_bound().value_or(-infinity);
  limits_.highest = path.take_number(Function::min).value_or(infinity);
  if (finishes != Finishes::yes && output_.array.dtype == DType::bf16)
    writes_narrow_output_ = path.is_at_end();
  else if (finishes == Finishes::rounded)
    writes_narrow_output_ = take_bytes(path);
}

void FinishPlan::take_rescaling(Path& path) {
  const auto by_column = [&](const Instruction& given) {
    const std::optional<Matrix> found = path.matrix(given, DType::f32, /*may_broadcast=*/true);
    return found && found->stride == 0 ? found : std::nullopt;
  };
  Path scaled = path;
  if (scaled.take_cast(DType::f32)) scales_ = scaled.take(Function::mul, by_column);
  if (!scales_) return;
  path = scaled;
  sum_type_ = DType::f32;
  offsets_ = path.take(Function::add, by_column);
  take_snap(path);
  const std::optional<float> scale = path.take_number(Function::mul);
  take_residual_bytes(path);
  second_offsets_ = path.take(Function::add, by_column);
  if (!second_offsets_) second_offset_ = path.take_number(Function::add);
  if (scale && !second_offset_) second_offset_ = no_offset;
  rescaling_.second_scale = scale.value_or(1);
  writes_narrow_output_ = take_bytes(path);
}

void FinishPlan::take_snap(Path& path) {
  Path snapped = path;
  const std::optional<float> lowest = snapped.take(Function::round) ? snapped.take_lower_bound() : std::nullopt;
  const std::optional<float> highest = lowest ? snapped.take_number(Function::min) : std::nullopt;
  if (!highest) return;
  path = snapped;
  rescaling_.snaps = true;
  rescaling_.lowest = *lowest;
  rescaling_.highest = *highest;
}

void FinishPlan::take_residual_bytes(Path& path) {
  residual_ = path.take(Function::add, [&](const Instruction& given) {
    const bool multiplies = given.code == Code::apply && given.function == Function::mul;
    const std::optional<float> scale = multiplies ? Path::number(path.at(given.arguments[1])) : std::nullopt;
    const Instruction& steps = scale ? path.at(given.arguments[0]) : given;
    rescaling_.residual_scale = scale.value_or(1);
    return steps.code == Code::cast ? path.matrix(path.at(steps.arguments[0]), DType::u8) : std::nullopt;
  });
}

bool FinishPlan::take_bytes(Path& path) {
  Path rounded = path;
  if (!rounded.take(Function::round)) return false;
  const float zero = rounded.take_number(Function::add).value_or(0);
  if (zero != std::clamp(std::round(zero), 0.0f, 255.0f) || !rounded.take_cast(DType::u8) || !rounded.is_at_end())
    return false;
  path = rounded;
  rescaling_.zero = static_cast<int>(zero);
  return true;
}

Rows FinishPlan::Matrix::at(const Frame& frame, int64_t row, int64_t column) const {
  const int64_t offset = row * stride + column * array.strides.back();
  return {array.data<char>(frame) + offset * array.element_size, stride * array.element_size};
}

Finish FinishPlan::finish(const Frame& frame, int64_t row, int64_t column) const {
  Finish finish = limits_;
  if (bias_) finish.bias = bias_->array.data<float>(frame) + column;
  if (residual_ && residual_->array.dtype == DType::f32) {
    finish.residual = residual_->array.data<float>(frame) + row * residual_->stride + column;
    finish.residual_stride = residual_->stride;
  }
  return finish;
}

NarrowFinish FinishPlan::narrow_finish(const Frame& frame, int64_t row, int64_t column) const {
  NarrowFinish finish{.rescaling = rescaling_};
  if (residual_ && residual_->array.dtype != DType::f32) finish.residual = residual_->at(frame, row, column);
  finish.out_type = writes_narrow_output_ ? output_.array.dtype : DType::f32;
  if (output_.array.element_size < int64_t{sizeof(float)})
    (writes_narrow_output_ ? finish.out : finish.later_out) = output_.at(frame, row, column);
  return finish;
}

void FinishPlan::add_factors(Rescaling& rescaling, const Frame& frame, int64_t column, ColumnFactors& room) const {
  if (!scales_) return;
  const int64_t columns = output_.array.size(-1) - column;
  const auto panel_of = [&](const std::optional<Matrix>& matrix, float otherwise,
                            std::array<float, widest_panel>& copy) -> const float* {
    const float* first = matrix ? matrix->at(frame, 0, column).row<float>(0) : &otherwise;
    const bool varies = matrix && matrix->array.stride(-1) != 0;
    if (varies && columns >= widest_panel) return first;
    copy.fill(*first);
    if (varies) std::copy_n(first, columns, copy.begin());
    return copy.data();
  };
  rescaling.scales = panel_of(scales_, 1, room.scales);
  rescaling.offsets = panel_of(offsets_, no_offset, room.offsets);
  if (second_offsets_ || second_offset_)
    rescaling.second_offsets = panel_of(second_offsets_, second_offset_.value_or(no_offset), room.second_offsets);
}

}  // namespace camshaft::cpu

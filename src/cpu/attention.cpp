// Fused attention. A task takes a few queries of one head through scores, softmax and values, so its memory grows
// only with the number of keys.
#include <algorithm>

#include "cpu/epilogue.h"
#include "cpu/factors.h"

namespace camshaft::cpu {
namespace {

constexpr int64_t word = sizeof(float);

class AttentionLaunch final : public CpuLaunch {
 public:
  AttentionLaunch(const Device& device, const Step& step, const SizeValues& sizes)
      : CpuLaunch(device),
        op_(*step.as<Attention>()),
        q_(step.inputs[0], sizes),
        k_(step.inputs[1], sizes),
        v_(step.inputs[2], sizes),
        queries_(q_.size(1)),
        keys_(k_.size(1)),
        causal_offset_(op_.causal ? op_.causal_offset.evaluate(sizes) : keys_),
        packs_keys_(queries_ > 3 || !k_.is_contiguous(3)),
        packs_values_(queries_ > tile_rows || v_.stride(3) != 1 || v_.size(3) % routines.lanes != 0),
        format_(choose_format(step)),
        unit_(routines.unit_for(format_)),
        key_words_(depth_for(k_.size(3))),
        key_matrix_(format_ == Format::f32 ? Matrices{{}, 1, key_words_, keys_, k_.stride(3), k_.stride(1)}
                                           : Matrices{{}, 1, key_words_, keys_, 1, key_words_}),
        value_matrix_{{}, 1, keys_, v_.size(3), v_.stride(1), v_.stride(3)},
        key_panels_(routines, Format::f32, false, key_matrix_),
        value_panels_(routines, format_, false, value_matrix_, unit_),
        epilogue_(*this, step, sizes, Finishes::no, {0, 2, 1, 3}),
        prepared_(pool.size()) {
    if (step.inputs.size() == 4) mask_.emplace(step.inputs[3], sizes);
    // An odd number of cache lines spreads the rows over the cache's sets.
    score_stride_ = (ceil_div(keys_, 16) | 1) * 16;
    constexpr int64_t cached_scores = 4096;
    const int64_t tiles = std::clamp<int64_t>(cached_scores / score_stride_ / tile_rows, 4, 8);
    block_rows_ = std::min(queries_, unit_ != nullptr ? band_rows : tiles * tile_rows);
    const int64_t read_rows = padded(block_rows_);
    epilogue_.reserve(*this, block_rows_ * v_.size(3));
    scores_ = reserve_for_each_thread(read_rows * score_stride_ * word);
    factors_ = reserve_for_each_thread(block_rows_ * word);
    if (format_ == Format::bf16) rounded_ = reserve_for_each_thread(std::max(keys_, read_rows) * key_words_ * word);
    if (packs_keys_) packed_keys_ = reserve_for_each_thread(key_panels_.bytes());
    if (packs_values_) packed_values_ = reserve_for_each_thread(value_panels_.bytes());
    if (mask_ && mask_->stride(3) != 1) dense_mask_ = reserve_for_each_thread(block_rows_ * keys_ * word);
  }

  void run(const Frame& frame) override {
    const int64_t heads = q_.size(2), groups = k_.size(2), blocks = ceil_div(queries_, block_rows_);
    prepared_.forget();
    share(q_.size(0) * heads * blocks, (block_rows_ + 8) * keys_ * q_.size(3) / 8,
          [&](int64_t begin, int64_t end, int thread) {
            const MatrixUnitScope scope(unit_);
            for (int64_t item = begin; item < end; ++item) {
              Task task{
                  .frame = frame, .thread = thread, .batch = item / blocks / heads, .head = item / blocks % heads};
              const int64_t group = task.head / (heads / groups);
              task.row = item % blocks * block_rows_;
              task.rows = std::min(block_rows_, queries_ - task.row);
              task.keys = visible_keys(task.row + task.rows - 1);
              task.k = k_.data<float>(frame) + task.batch * k_.stride(0) + group * k_.stride(2);
              task.v = v_.data<float>(frame) + task.batch * v_.stride(0) + group * v_.stride(2);
              if (prepared_.change(thread, task.batch * groups + group)) {
                if (packs_keys_) pack_keys(task);
                if (packs_values_) pack_values(task);
              }
              score(task);
              exponentiate(task);
              mix_values(task);
            }
          });
  }

 private:
  struct Task {
    const Frame& frame;
    int thread;
    int64_t batch, head, row = 0, rows = 0;
    int64_t keys = 0;  ///< Those that any of its queries sees.
    const float *k = nullptr, *v = nullptr;

    float* scratch(const Region& region) const { return region.in<float>(frame, thread); }
  };

  int64_t visible_keys(int64_t query) const {
    return std::clamp<int64_t>(query + std::min(causal_offset_, keys_) + 1, 0, keys_);
  }
  /// The rows or words that a product reads, given this many.
  int64_t padded(int64_t count) const { return unit_ != nullptr ? whole_squares(count) : count; }
  int64_t depth_for(int64_t elements) const { return padded(words_for(format_, elements)); }
  void multiply(Product& product) const {
    product.a_squares = Squares::in_rows(product.a, product.a_stride);
    product.b_squares = Squares::in_rows(product.b, product.b_stride);
    routines.multiplier(format_, unit_)(product);
  }

  /// Rounding the factors pays only where they are packed in any case, and their rows are whole words.
  Format choose_format(const Step& step) const {
    const bool suits = queries_ > tile_rows && k_.stride(3) == 1 && v_.stride(3) == 1 && k_.size(3) % 2 == 0;
    return step.precision == Precision::bf16 && routines.has(Format::bf16) && suits ? Format::bf16 : Format::f32;
  }
  /// Also fills each row up with zeros.
  void round_rows(Rows from, Rows to, int64_t rows, int64_t columns) const {
    routines.conversion(DType::f32, DType::bf16)({.in = {from}, .out = to, .rows = rows, .columns = columns});
    const int64_t missing = 2 * depth_for(columns) - columns;
    for (int64_t i = 0; i < rows && missing > 0; ++i) std::fill_n(to.row<uint16_t>(i) + columns, missing, 0);
  }
  /// Rows of queries or keys in bf16. They last until the next call.
  const float* rounded(const Task& task, const float* first, int64_t stride, int64_t rows) const {
    round_rows({first, stride * word}, {task.scratch(rounded_), key_words_ * word}, rows, k_.size(3));
    return task.scratch(rounded_);
  }

  void pack_keys(const Task& task) const {
    // Words of two bf16 are moved just as floats are.
    const float* keys = format_ == Format::f32 ? task.k : rounded(task, task.k, k_.stride(1), keys_);
    for (int64_t panel = 0; panel < key_panels_.count(); ++panel)
      key_panels_.pack(routines, key_matrix_, DType::f32, keys, panel,
                       task.scratch(packed_keys_) + key_panels_.offset(0, panel));
  }

  void pack_values(const Task& task) const {
    for (int64_t panel = 0; panel < value_panels_.count(); ++panel) {
      float* packed = task.scratch(packed_values_) + value_panels_.offset(0, panel);
      if (format_ == Format::f32) {
        value_panels_.pack(routines, value_matrix_, DType::f32, task.v, panel, packed);
        continue;
      }
      routines.pair_rows({.in = {Rows(task.v + value_panels_.column(panel), v_.stride(1) * word)},
                          .out = {packed, value_panels_.stride(panel) * word},
                          .rows = keys_,
                          .columns = value_panels_.columns(panel)});
      const int64_t stride = value_panels_.stride(panel);
      std::fill(packed + words_for(format_, keys_) * stride, packed + value_panels_.depth() * stride, 0.0f);
    }
  }

  void score(const Task& task) const {
    const float* q =
        q_.data<float>(task.frame) + task.batch * q_.stride(0) + task.row * q_.stride(1) + task.head * q_.stride(2);
    float* scores = task.scratch(scores_);
    if (!packs_keys_) {
      for (int64_t i = 0; i < task.rows; ++i)
        routines.dots(q + i * q_.stride(1), task.k, k_.stride(1), q_.size(3), task.keys, scores + i * score_stride_, 1);
      return;
    }
    Product product{
        .rows = task.rows, .depth = key_words_, .a = q, .a_stride = q_.stride(1), .c_stride = score_stride_};
    if (format_ == Format::bf16) {
      product.a = rounded(task, q, q_.stride(1), task.rows);
      product.a_stride = key_words_;
    }
    for (int64_t panel = 0; key_panels_.column(panel) < task.keys; ++panel) {
      const int64_t column = key_panels_.column(panel);
      product.columns = round_up(std::min(key_panels_.columns(panel), task.keys - column), routines.lanes);
      product.b = task.scratch(packed_keys_) + key_panels_.offset(0, panel);
      product.b_stride = key_panels_.stride(panel);
      product.c = scores + column;
      multiply(product);
    }
  }

  Rows mask_rows(const Task& task) const {
    if (!mask_) return {};
    const Rows given(mask_->data<float>(task.frame) + task.batch * mask_->stride(0) + task.head * mask_->stride(1) +
                         task.row * mask_->stride(2),
                     mask_->stride(2) * word);
    if (mask_->stride(3) == 1) return given;
    const Rows dense(task.scratch(dense_mask_), keys_ * word);
    routines.copy_words(
        {.in = {given}, .out = dense, .rows = task.rows, .columns = task.keys, .step = mask_->stride(3)});
    return dense;
  }

  /// Leaves the softmax's numerators in place of the scores, and the factors that complete it.
  void exponentiate(const Task& task) const {
    const Rows mask = mask_rows(task);
    float* factors = task.scratch(factors_);
    // Rows go together while they see the same keys.
    const int64_t together = visible_keys(task.row) == task.keys ? task.rows : 1;
    for (int64_t i = 0; i < task.rows; i += together) {
      float* scores = task.scratch(scores_) + i * score_stride_;
      const int64_t keys = visible_keys(task.row + i);
      routines.exponentials({scores, score_stride_, together, keys, static_cast<float>(op_.scale), mask.row<float>(i),
                             mask.stride / word, factors + i});
      std::fill(scores + keys, scores + task.keys, 0.0f);
    }
    const bool gives_zeros = op_.zero_masked_rows || keys_ == 0;
    for (int64_t i = 0; i < task.rows; ++i) factors[i] = factors[i] == 0 && gives_zeros ? 0 : 1 / factors[i];
  }

  void mix_values(const Task& task) const {
    const Block block{(task.batch * q_.size(2) + task.head) * queries_ + task.row, task.rows, 0, v_.size(3)};
    const Rows sums = epilogue_.sums(task.frame, block, task.thread);
    const Rows weights(task.scratch(scores_), score_stride_ * word);
    if (format_ == Format::bf16) round_rows(weights, weights, task.rows, task.keys);
    Product product{
        .rows = task.rows, .depth = depth_for(task.keys), .a = weights.row<float>(0), .a_stride = score_stride_};
    product.c_stride = sums.stride / word;
    for (int64_t panel = 0; panel < value_panels_.count(); ++panel) {
      const int64_t column = value_panels_.column(panel);
      product.columns = value_panels_.columns(panel);
      product.b = packs_values_ ? task.scratch(packed_values_) + value_panels_.offset(0, panel) : task.v + column;
      product.b_stride = packs_values_ ? value_panels_.stride(panel) : v_.stride(1);
      product.c = sums.row<float>(0) + column;
      multiply(product);
    }
    routines.scale_rows(sums.row<float>(0), product.c_stride, block.rows, block.columns, task.scratch(factors_));
    epilogue_.complete(task.frame, block, sums, task.thread);
  }

  const Attention& op_;
  Array q_, k_, v_;
  std::optional<Array> mask_;
  int64_t queries_, keys_, causal_offset_;
  bool packs_keys_, packs_values_;  ///< A few queries, as in decoding, do not repay packing.
  Format format_;
  const MatrixUnit* unit_;
  int64_t key_words_;
  Matrices key_matrix_, value_matrix_;
  Panels key_panels_, value_panels_;
  Epilogue epilogue_;
  PreparedItems prepared_;
  int64_t score_stride_, block_rows_;
  Region scores_, factors_, rounded_, packed_keys_, packed_values_, dense_mask_;
};

}  // namespace

std::vector<Tactic> attention_tactics(const Device& device, const Step& step) {
  if (step.as<Attention>() == nullptr) return {};
  if (!std::all_of(step.inputs.begin(), step.inputs.end(), [](const Operand& x) { return x.dtype == DType::f32; }))
    return {};
  const Operand& q = step.inputs[0];
  if (q.strides[3] != 1 && q.shape[3] != 1) return {};
  return only_tactic("attention", device, step, make_launch<AttentionLaunch>);
}

}  // namespace camshaft::cpu

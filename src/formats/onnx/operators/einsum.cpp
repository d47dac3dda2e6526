// Einsum, as transposes, sums and matrix products.
#include <cctype>

#include "formats/onnx/operators/common.h"

namespace camshaft::onnx {
namespace {

/// A letter's code for each axis. The axes that an ellipsis stands for count back from -1.
using Labels = Ints;

struct Operand {
  Value value;
  Labels labels;

  int axis_of(int64_t label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  Dims sizes_of(const Labels& some) const {
    Dims result;
    for (const int64_t label : some) result.push_back(value.dim(axis_of(label)));
    return result;
  }
  /// The value with its axes in this order.
  Value arranged(const Labels& order) const {
    Ints axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return transpose(value, axes);
  }
};

bool contains(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels among(Labels labels, const Labels& others, bool wanted = true) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label) != wanted; });
  return labels;
}

Labels without(const Labels& labels, const Labels& others) { return among(labels, others, false); }

Labels parse_term(std::string term, int ellipsis_rank) {
  const size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) term.erase(ellipsis, 3);
  for (const unsigned char letter : term) require(std::isalpha(letter) != 0, "\"{}\" is not a term of letters", term);
  Labels labels(term.begin(), term.end());
  if (ellipsis == std::string::npos) return labels;
  const Ints hidden = axis_range(-ellipsis_rank, 0);
  labels.insert(labels.begin() + static_cast<ptrdiff_t>(ellipsis), hidden.begin(), hidden.end());
  return labels;
}

/// A label that one operand repeats means its diagonal.
Operand take_diagonals(const OnnxNode& node, Operand x) {
  for (int second = x.value.rank() - 1; second > 0; --second) {
    const int64_t label = x.labels[second];
    const int first = x.axis_of(label);
    if (first == second) continue;
    const Dim size = x.value.dim(first);
    node.require_equal(size, x.value.dim(second), "the sizes of a repeated label");
    const Value both = move_axis(move_axis(x.value, second, -1), first, -2);
    const Value flat = reshape(both, joined(sizes_between(both, 0, both.rank() - 2), {size * size}));
    x.value = move_axis(slice(flat, -1, 0, size, size + 1), -1, first);
    x.labels.erase(x.labels.begin() + second);
  }
  return x;
}

Operand keep_only(const Operand& x, const Labels& needed) {
  Ints axes;
  for (const int64_t label : without(x.labels, needed)) axes.push_back(x.axis_of(label));
  return {reduce(Reduction::sum, x.value, axes, KeepDims::no), among(x.labels, needed)};
}

Operand contract(Operand a, Operand b, const Labels& needed) {
  a = keep_only(a, needed + b.labels);
  b = keep_only(b, needed + a.labels);
  const Labels shared = among(a.labels, b.labels), batch = among(shared, needed), inner = without(shared, needed);
  const Labels rows = without(a.labels, shared), columns = without(b.labels, shared);
  const Dims row_sizes = a.sizes_of(rows), column_sizes = b.sizes_of(columns);
  const Dims inner_sizes = broadcast_shapes(a.value.graph(), a.sizes_of(inner), b.sizes_of(inner));
  const auto matrices = [&](const Operand& x, const Labels& order, const Dims& first, const Dims& second) {
    const Value whole = broadcast_to(x.arranged(batch + order), joined(joined(x.sizes_of(batch), first), second));
    return reshape(whole, joined(x.sizes_of(batch), {product(first), product(second)}));
  };
  const Value left = matrices(a, rows + inner, row_sizes, inner_sizes);
  const Value right = matrices(b, inner + columns, inner_sizes, column_sizes);
  const Value result = inner.empty() ? left * right : cast(matmul(left, right), left.dtype());
  const Dims shape = joined(joined(sizes_between(result, 0, result.rank() - 2), row_sizes), column_sizes);
  return {reshape(result, shape), batch + rows + columns};
}

/// Without an arrow: the ellipsis, and then in order of their codes the letters that appear once.
Labels implied_result(const Labels& all, int ellipsis_rank) {
  Labels result = all;
  std::erase_if(result, [&](int64_t label) { return label < 0 || std::ranges::count(all, label) > 1; });
  std::ranges::sort(result);
  return axis_range(-ellipsis_rank, 0) + result;
}

Value einsum(OnnxNode& node) {
  auto equation = node.attribute<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ",";
  require(std::ranges::count(terms, ',') == node.input_count(), "\"{}\" does not suit {} inputs", equation,
          node.input_count());
  std::vector<Operand> operands;
  Labels all;
  int ellipsis_rank = 0;
  for (size_t start = 0; start < terms.size();) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const Value x = node.input(static_cast<int>(operands.size()));
    const int hidden = x.rank() - static_cast<int>(parse_term(term, 0).size());
    const Labels labels = parse_term(term, hidden);
    require(std::ssize(labels) == x.rank(), "the term \"{}\" does not suit {}", term, x);
    ellipsis_rank = std::max(ellipsis_rank, hidden);
    all = all + labels;
    operands.push_back(take_diagonals(node, {x, labels}));
  }
  const Labels wanted = arrow == std::string::npos ? implied_result(all, ellipsis_rank)
                                                   : parse_term(equation.substr(arrow + 2), ellipsis_rank);
  for (const int64_t label : wanted) {
    require(contains(all, label) && std::ranges::count(wanted, label) == 1,
            "the result of \"{}\" must name axes of the inputs, each once", equation);
  }
  Operand result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels needed = wanted;
    for (size_t later = i + 1; later < operands.size(); ++later) needed = needed + operands[later].labels;
    result = contract(result, operands[i], needed);
  }
  return keep_only(result, wanted).arranged(wanted);
}

constexpr OnnxOp operators[] = {{"Einsum", 12, einsum}};

}  // namespace

OnnxOps einsum_operators() { return operators; }

}  // namespace camshaft::onnx

// Host functions that look things up: distinct rows, dictionaries, n-grams and decision trees.
#include <algorithm>
#include <cmath>
#include <map>

#include "reference/calls.h"
#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

Tensor vector_of(const Ints& values) { return Tensor::of({std::ssize(values)}, values); }

/// (x[rows, width], sorted rather than in order of appearance) -> (where each distinct row first appears, which of
/// them each row is, how often each appears)
Tensors unique_rows(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0, 2);
  const Ints keys = sort_keys(x);
  const int64_t width = x.shape()[1];
  std::map<Ints, Ints> rows_by_key;
  for (int64_t row = 0; row < x.shape()[0]; ++row)
    rows_by_key[Ints(keys.begin() + row * width, keys.begin() + (row + 1) * width)].push_back(row);
  std::vector<Ints> groups;
  groups.reserve(rows_by_key.size());
  for (auto& [key, rows] : rows_by_key) groups.push_back(std::move(rows));
  if (integer_argument(inputs, 1) == 0) std::sort(groups.begin(), groups.end());
  Ints firsts, inverse(x.shape()[0]), counts;
  for (const Ints& rows : groups) {
    for (const int64_t row : rows) inverse[row] = std::ssize(firsts);
    firsts.push_back(rows[0]);
    counts.push_back(std::ssize(rows));
  }
  return {vector_of(firsts), vector_of(inverse), vector_of(counts)};
}

/// (x, keys) -> the index of the last key that equals each element, or -1. NaN equals NaN.
Tensors find_keys(const Tensors& inputs) {
  const Tensor &x = argument(inputs, 0), &keys = argument(inputs, 1, 1);
  const Ints codes = sort_keys(concat({keys, x.reshaped({x.count()})}, 0));
  std::map<int64_t, int64_t> indices;
  for (int64_t i = 0; i < keys.count(); ++i) indices[codes[i]] = i;
  Ints found;
  for (auto code = codes.begin() + keys.count(); code != codes.end(); ++code) {
    const auto entry = indices.find(*code);
    found.push_back(entry == indices.end() ? -1 : entry->second);
  }
  return {Tensor::of(x.shape(), found)};
}

/// (tokens[rows, length], n-grams[count, n], the most tokens to skip between an n-gram's) -> i64 counts[rows, count]
Tensors count_ngrams(const Tensors& inputs) {
  const Tensor &x = argument(inputs, 0, 2), &pool = argument(inputs, 1, 2);
  const int64_t length = x.shape()[1], count = pool.shape()[0], n = pool.shape()[1];
  require(n > 0, "an n-gram cannot be empty");
  const int64_t max_skip = n == 1 ? 0 : std::min(integer_argument(inputs, 2), length);
  const Ints tokens = to_ints(x), words = to_ints(pool);
  std::map<Ints, int64_t> indices;
  for (int64_t i = 0; i < count; ++i) indices[Ints(words.begin() + i * n, words.begin() + (i + 1) * n)] = i;
  Tensor counts(DType::i64, {x.shape()[0], count});
  for (int64_t start = 0; count > 0 && start < x.count(); ++start) {
    for (int64_t step = 1; step <= max_skip + 1 && start % length + (n - 1) * step < length; ++step) {
      Ints gram(n);
      for (int64_t i = 0; i < n; ++i) gram[i] = tokens[start + i * step];
      const auto entry = indices.find(gram);
      if (entry != indices.end()) ++counts.values<int64_t>()[start / length * count + entry->second];
    }
  }
  return {counts};
}

/// The branching nodes of decision trees.
class Forest {
 public:
  /// The columns of the table of nodes. A child that is negative is the leaf `~child`.
  enum Column : uint8_t { feature, test, if_true, if_false, nan_is_true, first_threshold, threshold_count, columns };
  enum Test : uint8_t { less_equal, less, greater_equal, greater, among, not_among };

  Forest(const Tensor& nodes, const Tensor& thresholds, int64_t features)
      : nodes_(to_ints(nodes)), thresholds_(to_doubles(thresholds)), count_(nodes.shape()[0]) {
    require(nodes.shape()[1] == columns, "a table of tree nodes cannot have the shape {}", nodes.shape());
    for (const int64_t* node = nodes_.data(); node != nodes_.data() + nodes_.size(); node += columns) {
      require(node[feature] >= 0 && node[feature] < features, "a tree reads feature {}, but there are {}",
              node[feature], features);
      require(node[first_threshold] >= 0 && node[threshold_count] >= (node[test] >= among ? 0 : 1) &&
                  node[threshold_count] <= thresholds.count() - node[first_threshold],
              "a tree's thresholds are out of range");
    }
  }

  int64_t leaf(int64_t at, const double* features) const {
    for (int64_t steps = 0; at >= 0; ++steps) {
      if (at >= count_ || steps >= count_) invalid("tree node {} does not exist, or leads back to itself", at);
      const int64_t* node = nodes_.data() + at * columns;
      at = node[passes(node, features[node[feature]]) ? if_true : if_false];
    }
    return ~at;
  }

 private:
  bool passes(const int64_t* node, double x) const {
    if (std::isnan(x) && node[nan_is_true] != 0) return true;
    const double *first = thresholds_.data() + node[first_threshold], *last = first + node[threshold_count];
    switch (node[test]) {
      case less_equal: return x <= *first;
      case less: return x < *first;
      case greater_equal: return x >= *first;
      case greater: return x > *first;
      default: return (std::find(first, last, x) != last) == (node[test] == among);
    }
  }

  Ints nodes_;
  std::vector<double> thresholds_;
  int64_t count_;
};

/// (x[rows, features], roots[trees], nodes as `Forest` has them, thresholds) -> the leaves reached [rows, trees]
Tensors walk_trees(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0, 2);
  const Ints roots = to_ints(argument(inputs, 1, 1));
  const Forest forest(argument(inputs, 2, 2), argument(inputs, 3, 1), x.shape()[1]);
  const std::vector<double> features = to_doubles(x);
  Tensor leaves(DType::i64, {x.shape()[0], std::ssize(roots)});
  int64_t* to = leaves.values<int64_t>().data();
  for (int64_t i = 0; i < leaves.count(); ++i)
    to[i] = forest.leaf(roots[i % roots.size()], features.data() + i / roots.size() * x.shape()[1]);
  return {leaves};
}

constexpr HostFunction functions[] = {
    {"count_ngrams", count_ngrams},
    {"find_keys", find_keys},
    {"unique_rows", unique_rows},
    {"walk_trees", walk_trees},
};

}  // namespace

std::span<const HostFunction> table_functions() { return functions; }

}  // namespace camshaft::reference

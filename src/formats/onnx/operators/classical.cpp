// What classical machine learning needs: strings, n-grams, dictionaries, trees, determinants and optimisers.
#include <algorithm>
#include <cmath>

#include "formats/onnx/operators/compose.h"
#include "reference/calls.h"

namespace camshaft::onnx {
namespace {

using Strings = std::vector<std::string>;
using Numbers = std::vector<double>;

/// The index of each element of x among the keys, or -1.
Value find_keys(Value x, Value keys) {
  require(x.dtype() == keys.dtype(), "{} cannot be looked up among keys of {}", x, keys.dtype());
  return call_host("find_keys", {x, keys}, {{DType::i64, x.shape()}})[0];
}

// ---- Strings ----

Value string_input(OnnxNode& node, int index) {
  require(node.input(index).dtype() == DType::string, "needs strings, not {}", node.input(index));
  return node.input(index);
}

Value string_concat(OnnxNode& node) {
  const Value a = string_input(node, 0), b = string_input(node, 1);
  return call_host("join_strings", {a, b}, {{DType::string, broadcast_shapes(node.graph(), a.shape(), b.shape())}})[0];
}

Values string_split(OnnxNode& node) {
  const Value x = string_input(node, 0), delimiter = string_constant(node.graph(), node.attribute("delimiter", ""));
  return call_host("split_strings", {x, delimiter, size_value(node.graph(), node.attribute("maxsplit", -1))},
                   {{DType::string, joined(x.shape(), {varying_size})}, {DType::i64, x.shape()}});
}

Value regex_full_match(OnnxNode& node) {
  const Value x = string_input(node, 0),
              pattern = string_constant(node.graph(), node.attribute<std::string>("pattern"));
  // Matching no strings reports a bad pattern now rather than at the first run.
  reference::call("match_strings", {Tensor(DType::string, {0}), pattern.as<Constant>()->value});
  return call_host("match_strings", {x, pattern}, {{DType::boolean, x.shape()}})[0];
}

Value change_case(Value x, bool upper) { return call_host("change_case", {x, flag(upper)}, {x.type()})[0]; }

Value string_normalizer(OnnxNode& node) {
  const std::string locale = node.attribute("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az"))
    unsupported("the locale \"{}\" has rules of case that are not supported", locale);
  const Value x = string_input(node, 0);
  require(x.rank() == 1 || x.rank() == 2, "needs a vector or one row, not {}", x);
  Value words = x.rank() == 2 ? squeeze(x, {0}) : x;
  const bool exact = node.attribute("is_case_sensitive", false);
  if (const Strings stopwords = node.attribute("stopwords", Strings()); !stopwords.empty()) {
    const auto folded = [&](Value text) { return exact ? text : change_case(text, false); };
    const Value kept = less(find_keys(folded(words), folded(vector_constant(node.graph(), stopwords))), 0);
    words = gather(words, pick(apply(NonZero{}, {kept}), 0, 0), 0);
  }
  const size_t action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != 0) words = change_case(words, action == 2);
  words = pad(words, {0}, {if_zero(words.dim(0), 1, 0)});
  return x.rank() == 2 ? unsqueeze(words, {0}) : words;
}

/// How often each n-gram of the pool appears in each row of x, as f32[rows, n-grams].
Value count_ngrams(OnnxNode& node, Value x) {
  Graph& graph = node.graph();
  const bool is_text = x.dtype() == DType::string;
  const Value pool = is_text ? vector_constant(graph, node.attribute<Strings>("pool_strings"))
                             : vector_constant(graph, node.attribute<Ints>("pool_int64s"));
  const Value tokens = is_text ? find_keys(x, pool) : x, words = is_text ? find_keys(pool, pool) : pool;
  const auto shortest = node.attribute<int64_t>("min_gram_length"),
             longest = node.attribute<int64_t>("max_gram_length");
  const Value max_skip = size_value(graph, node.attribute<int64_t>("max_skip_count"));
  const Dims starts = joined(to_dims(node.attribute<Ints>("ngram_counts")), pool.shape());
  Values counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const Value grams = reshape(slice(words, 0, starts[n - 1], starts[n] - starts[n - 1]), {-1, n});
    const Dims shape = {x.dim(0), grams.dim(0)};
    const bool wanted = n >= shortest && n <= longest;
    counts.push_back(wanted ? call_host("count_ngrams", {tokens, grams, max_skip}, {{DType::i64, shape}})[0]
                            : full(graph, DType::i64, shape, 0));
  }
  return cast(concat(counts, 1), DType::f32);
}

Value tfidf_vectorizer(OnnxNode& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0);
  const auto columns = node.attribute<Ints>("ngram_indexes");
  require(!columns.empty() && std::ranges::min(columns) >= 0, "ngram_indexes cannot be empty or negative");
  Value counts = count_ngrams(node, x.rank() == 1 ? unsqueeze(x, {0}) : with_rank(x, 2));
  const auto per_ngram = [&](const auto& list) { return with_shape(vector_constant(graph, list), {counts.dim(1)}); };
  const size_t mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  const Numbers weights = node.attribute("weights", Numbers());
  if (mode == 1) counts = minimum(counts, 1);
  if (mode != 0 && !weights.empty()) counts = counts * cast(per_ngram(weights), DType::f32);
  const Value zeros = full(graph, DType::f32, {counts.dim(0), Dim(std::ranges::max(columns)) + 1}, 0);
  const Value indices = broadcast_to(per_ngram(columns), counts.shape());
  const Value y = apply(ScatterElements{1, Combine::add}, {zeros, indices, counts});
  return x.rank() == 1 ? squeeze(y, {0}) : y;
}

// ---- Tensors ----

Values unique(OnnxNode& node) {
  Value x = node.input(0);
  if (!node.has_attribute("axis")) x = reshape(x, {product(x.shape())});
  const int axis = node.axis_attribute("axis", 0, x);
  const Value first = move_axis(x, axis, 0), rows = reshape(first, {x.dim(axis), product(sizes_from(first, 1))});
  const Type varying{DType::i64, {varying_size}};
  const Values found = call_host("unique_rows", {rows, flag(node.attribute("sorted", true))},
                                 {varying, {DType::i64, {x.dim(axis)}}, varying});
  return {gather(x, found[0], axis), found[0], found[1], reshape(found[2], found[0].shape())};
}

Value det(OnnxNode& node) {
  const Value x = node.input(0);
  node.require_equal(x.dim(-2), x.dim(-1), "the height and width of the matrices");
  return call_host("determinant", {x}, {{x.dtype(), {x.shape().begin(), x.shape().end() - 2}}})[0];
}

// ---- ai.onnx.ml ----

Value array_feature_extractor(OnnxNode& node) {
  const Value x = node.input(0), indices = node.input(1);
  return gather(x.rank() == 1 ? unsqueeze(x, {0}) : x, reshape(indices, {product(indices.shape())}), -1);
}

Value binarizer(OnnxNode& node) {
  const Value x = node.input(0);
  return cast(greater(is_floating(x.dtype()) ? x : cast(x, DType::f64), node.attribute("threshold", 0.0)), x.dtype());
}

/// The keys or the values of a LabelEncoder, from whichever attribute holds them.
Value label_list(OnnxNode& node, const std::string& name) {
  Graph& graph = node.graph();
  if (node.has_attribute(name + "_strings")) return vector_constant(graph, node.attribute<Strings>(name + "_strings"));
  if (node.has_attribute(name + "_int64s")) return vector_constant(graph, node.attribute<Ints>(name + "_int64s"));
  if (node.has_attribute(name + "_floats"))
    return cast(vector_constant(graph, node.attribute<Numbers>(name + "_floats")), DType::f32);
  return with_rank(constant(graph, node.attribute<Tensor>(name + "_tensor")), 1);
}

Value label_encoder(OnnxNode& node) {
  Graph& graph = node.graph();
  const Value keys = label_list(node, "keys"), values = with_shape(label_list(node, "values"), keys.shape());
  const Value text = string_constant(graph, node.attribute("default_string", "_Unused"));
  const Value integer = size_value(graph, node.attribute("default_int64", -1));
  const Value number = scalar(graph, DType::f32, node.attribute("default_float", -0.0));
  Value fallback =
      values.dtype() == DType::string ? text : cast(is_integer(values.dtype()) ? integer : number, values.dtype());
  if (node.has_attribute("default_tensor")) fallback = constant(graph, node.attribute<Tensor>("default_tensor"));
  // A missing key's index of -1 counts from the end.
  return gather(concat({values, reshape(fallback, {1})}, 0), find_keys(node.input(0), keys), 0);
}

/// The table of nodes and the thresholds that the host function `walk_trees` takes.
std::pair<Tensor, Numbers> read_tree_nodes(OnnxNode& node) {
  const Ints modes = to_ints(node.attribute<Tensor>("nodes_modes"));
  const auto column = [&](std::string_view name, const Ints& fallback = {}) {
    Ints values = node.attribute(name, fallback);
    require(values.size() == modes.size(), "{} must have an entry for each of {} nodes", name, modes.size());
    return values;
  };
  const Ints features = column("nodes_featureids"),
             missing = column("nodes_missing_value_tracks_true", Ints(modes.size()));
  const Ints true_ids = column("nodes_truenodeids"), true_leaves = column("nodes_trueleafs");
  const Ints false_ids = column("nodes_falsenodeids"), false_leaves = column("nodes_falseleafs");
  Numbers thresholds = to_doubles(node.attribute<Tensor>("nodes_splits"));
  require(thresholds.size() == modes.size(), "nodes_splits must have an entry for each of {} nodes", modes.size());
  for (const double member : to_doubles(node.attribute("membership_values", Tensor(DType::f32, {0}))))
    thresholds.push_back(member);
  constexpr int64_t among = 4, member_mode = 6;
  Ints table;
  for (int64_t i = 0, next_set = std::ssize(modes); i < std::ssize(modes); ++i) {
    require(modes[i] >= 0 && modes[i] <= member_mode && true_ids[i] >= 0 && false_ids[i] >= 0,
            "tree node {} has an unknown mode or a negative child", i);
    int64_t first = i, count = 1;
    if (modes[i] == member_mode) {
      first = std::min(next_set, std::ssize(thresholds));
      const auto set = thresholds.begin() + first;
      count = std::find_if(set, thresholds.end(), [](double x) { return std::isnan(x); }) - set;
      next_set = first + count + 1;
    }
    table.insert(table.end(), {features[i], modes[i] == member_mode ? among : modes[i],
                               true_leaves[i] != 0 ? ~true_ids[i] : true_ids[i],
                               false_leaves[i] != 0 ? ~false_ids[i] : false_ids[i], missing[i], first, count});
  }
  return {Tensor::of({std::ssize(modes), 7}, table), thresholds};
}

Value transform_scores(Value scores, int64_t transform) {
  switch (transform) {
    case 0: return scores;
    case 1: return softmax(scores);
    case 2: return sigmoid(scores);
    default: unsupported("post_transform {} is not supported", transform);
  }
}

Value tree_ensemble(OnnxNode& node) {
  node.ignore("nodes_hitrates");
  Graph& graph = node.graph();
  const Value x = with_rank(node.input(0), 2), roots = vector_constant(graph, node.attribute<Ints>("tree_roots"));
  const auto [table, thresholds] = read_tree_nodes(node);
  const Value leaves = call_host("walk_trees", {x, roots, constant(graph, table), vector_constant(graph, thresholds)},
                                 {{DType::i64, {x.dim(0), roots.dim(0)}}})[0];
  const Value targets = gather(vector_constant(graph, node.attribute<Ints>("leaf_targetids")), leaves, 0);
  const Value weights = gather(with_rank(constant(graph, node.attribute<Tensor>("leaf_weights")), 1), leaves, 0);
  const int64_t aggregate = node.attribute("aggregate_function", 1);
  require(aggregate >= 0 && aggregate < 4, "there is no aggregate_function {}", aggregate);
  constexpr Combine combines[] = {Combine::add, Combine::add, Combine::min, Combine::max};
  Value scores = full(graph, weights.dtype(), {x.dim(0), node.attribute<int64_t>("n_targets")}, 0);
  // A minimum or maximum starts from one of its own terms, so that only a target without any stays zero.
  if (aggregate >= 2) scores = apply(ScatterElements{1}, {scores, targets, weights});
  scores = apply(ScatterElements{1, combines[aggregate]}, {scores, targets, weights});
  if (aggregate == 0) scores = scores / size_as(graph, scores.dtype(), roots.dim(0));
  return cast(transform_scores(scores, node.attribute("post_transform", 0)), x.dtype());
}

// ---- Optimisers ----

/// What an optimiser has for one tensor.
struct Update {
  Value rate, count, x, gradient;  ///< The gradient includes that of the regularisation.
  Values history;
};

/// The inputs are the rate, the count of updates, and then all tensors, all gradients and each kind of history in turn.
/// The outputs are in the same order.
Values optimize(OnnxNode& node, int histories, const std::function<Values(const Update&)>& step) {
  const int count = (node.input_count() - 2) / (2 + histories);
  require(count > 0 && node.input_count() == 2 + count * (2 + histories), "needs {} inputs for each tensor",
          2 + histories);
  Values outputs(static_cast<size_t>(count) * (1 + histories));
  for (int i = 0; i < count; ++i) {
    const Value x = node.input(2 + i),
                gradient = x * node.attribute("norm_coefficient", 0.0) + node.input(2 + count + i);
    Update update{cast(node.scalar_input(0), x.dtype()), cast(node.scalar_input(1), x.dtype()), x, gradient};
    for (int k = 0; k < histories; ++k) update.history.push_back(node.input(2 + (2 + k) * count + i));
    const Values results = step(update);
    for (int k = 0; k <= histories; ++k) outputs[k * count + i] = results[k];
  }
  return outputs;
}

Values adagrad(OnnxNode& node) {
  return optimize(node, 1, [&](const Update& u) {
    const Value rate = u.rate / (1 + u.count * node.attribute("decay_factor", 0.0));
    const Value squares = u.history[0] + u.gradient * u.gradient;
    return Values{u.x - rate * u.gradient / (sqrt(squares) + node.attribute("epsilon", 1e-6)), squares};
  });
}

Values adam(OnnxNode& node) {
  const double alpha = node.attribute("alpha", 0.9f), beta = node.attribute("beta", 0.999f);
  return optimize(node, 2, [&](const Update& u) {
    const Value mean = alpha * u.history[0] + (1 - alpha) * u.gradient;
    const Value squares = beta * u.history[1] + (1 - beta) * u.gradient * u.gradient;
    const auto warmed = [&](double decay) { return 1 - apply(Function::pow, decay, u.count); };
    const Value rate = where(greater(u.count, 0), u.rate * sqrt(warmed(beta)) / warmed(alpha), u.rate);
    const Value x = u.x - rate * mean / (sqrt(squares) + node.attribute("epsilon", 1e-6));
    return Values{x * (1 - node.attribute("norm_coefficient_post", 0.0)), mean, squares};
  });
}

Values momentum(OnnxNode& node) {
  const auto alpha = node.attribute<double>("alpha"), beta = node.attribute<double>("beta");
  const bool nesterov = node.choice("mode", {"standard", "nesterov"}) == 1;
  return optimize(node, 1, [&](const Update& u) {
    const Value velocity = alpha * u.history[0] + where(greater(u.count, 0), beta * u.gradient, u.gradient);
    return Values{u.x - u.rate * (nesterov ? u.gradient + alpha * velocity : velocity), velocity};
  });
}

constexpr std::string_view ml = "ai.onnx.ml", training = "ai.onnx.preview.training";

constexpr OnnxOp operators[] = {
    {"Det", 11, det},
    {"RegexFullMatch", 20, regex_full_match},
    {"StringConcat", 20, string_concat},
    {"StringNormalizer", 10, string_normalizer},
    {"StringSplit", 20, string_split},
    {"TfIdfVectorizer", 9, tfidf_vectorizer},
    {"Unique", 11, unique},
    {"ArrayFeatureExtractor", 1, array_feature_extractor, ml},
    {"Binarizer", 1, binarizer, ml},
    {"LabelEncoder", 2, label_encoder, ml},
    {"TreeEnsemble", 5, tree_ensemble, ml},
    {"Adagrad", 1, adagrad, training},
    {"Adam", 1, adam, training},
    {"Momentum", 1, momentum, training},
};

}  // namespace

OnnxOps classical_operators() { return operators; }

}  // namespace camshaft::onnx

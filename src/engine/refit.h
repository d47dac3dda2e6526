// Giving a portable model new weights.
#pragma once

#include "engine/portable_model.h"

namespace camshaft {

using NamedWeights = std::map<std::string, std::shared_ptr<Weight>>;

/// A copy of `model` in which the weights that `source` has are new. It shares the others. The new ones read from
/// `source` until they are detached. Reports every unknown name, wrong type and wrong shape in one error.
PortableModel with_weights(const PortableModel& model, const WeightSource& source);

/// The weights of `other`, a new export of the same network, under the names that they have in `model`. They are
/// matched by their places in the graph, since exporters number nameless weights anew each time.
NamedWeights match_weights(const ModelSource& model, const ModelSource& other, const std::vector<Shapes>& shapes);

}  // namespace camshaft

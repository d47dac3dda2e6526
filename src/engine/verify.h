// Checking an engine against the reference evaluator, and finding what makes it wrong.
#pragma once

#include "engine/compiled_model.h"
#include "passes/optimize.h"

namespace camshaft {

using Optimizer = std::function<std::vector<AppliedRewrite>(Graph&, const OptimizeOptions&)>;

/// `optimizer` is the one that made the engine's graphs, and `compiled` is the engine's own.
Verification verify_engine(const Engine& engine, CompiledModel& compiled, const std::map<std::string, Tensor>& inputs,
                           const VerifyOptions& options, const Optimizer& optimizer = optimize);

}  // namespace camshaft

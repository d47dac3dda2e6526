// Checking an engine against the reference evaluator, and finding what makes it wrong.
#pragma once

#include "engine/compiled_model.h"

namespace camshaft {

/// `compiled` is the engine's own.
Verification verify_engine(const Engine& engine, CompiledModel& compiled, const std::map<std::string, Tensor>& inputs,
                           const VerifyOptions& options);

}  // namespace camshaft

// Describing a plan in the model's own terms.
#pragma once

#include "engine/compiled_model.h"

namespace camshaft {

/// Sizes that `known` lacks show as varying, and count as in the plan's first tuning.
Inspection inspect_plan(CompiledModel& compiled, const Plan& plan, const SizeValues& known);

std::string format_report(const Engine& engine, const Inspection& inspection, ReportFormat format);

}  // namespace camshaft

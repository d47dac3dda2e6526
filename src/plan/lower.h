// Turning a graph into steps over buffers.
#pragma once

#include "plan/plan.h"

namespace camshaft {

/// Fills in `plan`'s buffers, inputs, outputs and steps from its graph, decomposing what its back end lacks.
void lower(Plan& plan, const PlanOptions& options);

/// Lets buffers that are never live together share slots, matching their sizes at `sizes`.
void assign_slots(Plan& plan, const SizeValues& sizes);

}  // namespace camshaft

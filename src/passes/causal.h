// Finding the causal part of an attention mask.
#pragma once

#include "graph/graph.h"

namespace camshaft::passes {

/// Adding a score below 1e22 to an f32 number this low leaves it as it is, so such a fill acts as an added mask.
constexpr double absorbing_fill = -1e30;

struct CausalSplit {
  Dim offset;  ///< Query i sees no key beyond i + offset.
  Value rest;  ///< What has still to be applied; empty if nothing has.
};

/// Splits an added mask, whose last axes are queries and keys. It adds nodes only if it succeeds.
std::optional<CausalSplit> split_causal_mask(Value mask);

}  // namespace camshaft::passes

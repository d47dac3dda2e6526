// Which parts of a graph a reduced precision applies to.
#pragma once

#include "plan/analysis.h"

namespace camshaft {

/// The one of more range, and then of more digits: fp16, bf16, tf32 and fp32 are ever wider.
Precision wider(Precision a, Precision b);
Widening wider(const Widening& a, const Widening& b);

/// The widest that is asked of any of these nodes of the model.
Widening widening_of(const Widenings& widenings, const std::vector<Origin>& origins);
/// Asks for at least `more` of each. Returns whether that is wider than `widening_of` them was.
bool widen(Widenings& widenings, const std::vector<Origin>& origins, const Widening& more);

/// The precision of a node's f32 work.
Precision arithmetic_of(const Node& node, const PlanOptions& options);
/// Whether a product multiplies this input. An attention's mask is only added.
bool is_factor(const Node& node, size_t input);

/// Rounds f32 values, given as their bits. Tensor cores would cut off the last 13 bits instead.
void round_to_tf32(std::span<uint32_t> words);

/// The f32 values that may be reduced between steps, each with the precision to which it may.
ValueMap<Precision> find_reducible(const Graph& graph, const ValueSet& weights, const PlanOptions& options);

}  // namespace camshaft

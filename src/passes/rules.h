// The families of rules. Within each, earlier rules are tried first.
#pragma once

#include "passes/rewriter.h"

namespace camshaft::passes {

/// Folding what is known, and exact identities.
Rules algebra_rules();
/// Merging and cancelling views. What is left comes in the order slice or reshape, broadcast, transpose.
Rules view_rules();
/// Gathers and comparisons whose indices are known.
Rules index_rules();
/// Moving transposes towards the outputs, where they meet their inverses.
Rules transpose_sinking_rules();
/// Moving reshapes below elementwise work, which can then fuse with the node before it.
Rules reshape_sinking_rules();
/// Finding norms, softmax and GELU.
Rules recognition_rules();
/// Finding attention, and trimming its operands.
Rules attention_rules();
/// Moving scales and padding into convolutions and products, and turning patch embeddings into products.
Rules folding_rules();
/// Joining the products of one input by several weights.
Rules joining_rules();
/// The last touches for fusion, which would hide from the other rules what they look for.
Rules finishing_layout_rules();
Rules finishing_algebra_rules();

}  // namespace camshaft::passes

// Products in plain C++, for checking results on a processor that lacks their instructions.
#pragma once

#include "cpu/routines.h"

namespace camshaft::cpu {

/// Sets like `best` that have every `Format`: one with a matrix unit, if its panels can hold a square, and one without.
std::vector<Routines> emulated_routines(Routines best);

}  // namespace camshaft::cpu

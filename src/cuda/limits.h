// A GPU's peak rates, from its architecture and its clocks.
#pragma once

#include "cuda/device.h"

namespace camshaft::cuda {

// Values of the driver's enumeration of attributes.
constexpr int device_kilohertz = 13, device_memory_kilohertz = 36, device_memory_bus_bits = 37;

/// For a GPU that is present. 0 for an architecture that came after this table, and for work in f64.
double peak_flops(const Device& device, const Step& step);
double peak_bandwidth(const Device& device);

}  // namespace camshaft::cuda

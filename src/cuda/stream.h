// A CUDA stream, which launches a sequence directly the first time and replays it as a graph from then on.
#pragma once

#include "cuda/device.h"

namespace camshaft::cuda {

std::unique_ptr<Stream> make_stream(std::shared_ptr<Device> device);

}  // namespace camshaft::cuda

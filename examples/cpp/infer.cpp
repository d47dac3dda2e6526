// Builds an engine, saves it, loads it again and runs it on the arrays of a .npz file.
#include <camshaft/engine.h>
#include <camshaft/tensor_file.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: infer model.onnx model.engine inputs.npz\n", stderr);
    return 2;
  }
  const std::filesystem::path model_path = argv[1], engine_path = argv[2], inputs_path = argv[3];
  try {
    camshaft::build(model_path).save(engine_path);

    // A server would load the engine once, and give each of its threads a context.
    const camshaft::Engine engine = camshaft::load(engine_path);
    camshaft::Context context = engine.create_context();
    for (const auto& [name, tensor] : camshaft::read_tensors(inputs_path)) context.set_input(name, tensor);
    context.run();
    for (const camshaft::TensorInfo& output : engine.outputs()) {
      std::printf("%s: %s\n", output.name.c_str(), to_string(context.output(output.name)).c_str());
    }
  } catch (const camshaft::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

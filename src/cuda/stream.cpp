#include "cuda/stream.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cuda/kernel.h"

namespace camshaft::cuda {
namespace {

/// Something of the driver's, with the function that destroys it.
using Owned = std::shared_ptr<void>;

template <class Create>
Owned own(Handle context, Status (*destroy)(Handle), const char* what, Create create) {
  Handle handle = nullptr;
  check(create(&handle), what);
  return {handle, [context, destroy](Handle owned) {
            const ContextScope scope(context);
            destroy(owned);
          }};
}

class CudaStream : public Stream {
 public:
  explicit CudaStream(std::shared_ptr<Device> the_device) : device(std::move(the_device)), context(device->context()) {
    const ContextScope scope(context);
    own_stream_ = own(context, api.destroy_stream, "create a stream",
                      [&](Handle* to) { return api.create_stream(to, stream_non_blocking); });
    for (Owned& event : events_)
      event = own(context, api.destroy_event, "create an event", [&](Handle* to) { return api.create_event(to, 0); });
    fault_memory_ = own(context, api.free_host, "pin host memory",
                        [&](Handle* to) { return api.allocate_host(to, sizeof(Fault), host_portable_and_mapped); });
    fault = new (fault_memory_.get()) Fault;
    handle = own_stream_.get();
  }

  std::unique_ptr<Sequence> sequence(std::vector<Launch*> launches) override;

  void upload(void* to, const void* from, size_t bytes) override {
    const ContextScope scope(context);
    check(api.upload(to, from, bytes, handle), "copy from the host");
  }

  void download(void* to, const void* from, size_t bytes) override {
    const ContextScope scope(context);
    check(api.download(to, from, bytes, handle), "copy to the host");
    wait();
  }

  void copy(void* to, const void* from, size_t bytes) override {
    const ContextScope scope(context);
    check(api.copy(to, from, bytes, handle), "copy");
  }

  void wait() override {
    const ContextScope scope(context);
    check(api.synchronize(handle), "run");
    if (fault->place == 0) return;
    const Fault found = std::exchange(*fault, {});
    invalid("{}: the index {} is out of range for an axis of size {}", place_description(found.place), found.index,
            found.size);
  }

  double time(const std::function<void()>& work) override {
    const ContextScope scope(context);
    check(api.record_event(events_[0].get(), handle), "record an event");
    work();
    check(api.record_event(events_[1].get(), handle), "record an event");
    wait();
    float milliseconds = 0;
    check(api.elapsed_milliseconds(&milliseconds, events_[0].get(), events_[1].get()), "read its clock");
    return milliseconds * 1e-3;
  }

  void use_native_stream(void* native) override {
    if (native == handle) return;
    const ContextScope scope(context);
    // What is in flight still uses the memory that the next run will.
    if (!is_captured(native) && !is_captured(handle)) wait();
    handle = native;
  }

  /// Whether the caller is recording a graph of its own.
  bool is_captured(Handle stream) const {
    int status = 0;
    if (stream != own_stream_.get()) check(api.capture_status(stream, &status), "use the caller's stream");
    return status != 0;
  }

  const Driver& api = driver();
  const std::shared_ptr<Device> device;
  const Handle context;
  Handle handle = nullptr;
  Fault* fault = nullptr;

 private:
  Owned own_stream_, fault_memory_;
  std::array<Owned, 2> events_;
};

class CudaSequence : public Sequence {
 public:
  CudaSequence(CudaStream& stream, const std::vector<Launch*>& launches) : stream_(stream) {
    for (Launch* launch : launches) {
      for (BoundCall& call : static_cast<CudaLaunch*>(launch)->calls) calls_.push_back(&call);
    }
    uses_seed_ = std::ranges::any_of(calls_, &BoundCall::uses_seed);
  }

  void run(const Frame& frame) override {
    const ContextScope scope(stream_.context);
    if (uses_seed_ || !std::ranges::equal(frame.buffers, addresses_)) update(frame);
    // Building a graph costs as much as many launches, so it waits until a shape comes again.
    const bool is_new = !std::exchange(has_run_, true);
    if (is_new || calls_.size() < 2 || stream_.is_captured(stream_.handle)) return launch_directly();
    if (!instance_) instantiate();
    check(api_.launch_graph(instance_.get(), stream_.handle), "launch a graph");
  }

 private:
  void update(const Frame& frame) {
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (!calls_[i]->update(frame, stream_.fault) || !instance_) continue;
      const KernelNode node = calls_[i]->node();
      check(api_.update_kernel_node(instance_.get(), nodes_[i], &node), "update a graph");
    }
    addresses_.assign(frame.buffers.begin(), frame.buffers.end());
  }

  void launch_directly() {
    LaunchAttribute dependent{.id = launch_programmatic_serialization, .value = {1}};
    for (BoundCall* call : calls_) {
      const KernelNode node = call->node();
      // The kernel before the first may be the caller's, which need not keep to our rules.
      const bool overlaps = call != calls_[0] && stream_.device->has_dependent_launch();
      const LaunchConfig config{{node.grid[0], 1, 1}, {node.block[0], 1, 1}, node.shared_bytes, stream_.handle,
                                &dependent,           overlaps ? 1u : 0u};
      check(api_.launch(&config, node.function, node.parameters, nullptr), "launch a kernel");
    }
  }

  void instantiate() {
    graph_ = own(stream_.context, api_.destroy_graph, "create a graph",
                 [&](Handle* to) { return api_.create_graph(to, 0); });
    const GraphEdge edge = stream_.device->has_dependent_launch()
                               ? GraphEdge{.from_port = port_programmatic, .type = edge_programmatic}
                               : GraphEdge{};
    nodes_.resize(calls_.size());
    for (size_t i = 0; i < calls_.size(); ++i) {
      const KernelNode node = calls_[i]->node();
      check(api_.add_kernel_node(&nodes_[i], graph_.get(), nullptr, 0, &node), "build a graph");
      if (i > 0) check(api_.add_edges(graph_.get(), &nodes_[i - 1], &nodes_[i], &edge, 1), "build a graph");
    }
    instance_ = own(stream_.context, api_.destroy_instance, "build a graph",
                    [&](Handle* to) { return api_.instantiate(to, graph_.get(), 0); });
  }

  const Driver& api_ = driver();
  CudaStream& stream_;
  std::vector<BoundCall*> calls_;
  std::vector<void*> addresses_;
  bool uses_seed_ = false, has_run_ = false;
  Owned graph_, instance_;  // the graph owns the nodes, by which the instance is updated
  std::vector<Handle> nodes_;
};

std::unique_ptr<Sequence> CudaStream::sequence(std::vector<Launch*> launches) {
  return std::make_unique<CudaSequence>(*this, launches);
}

}  // namespace

std::unique_ptr<Stream> make_stream(std::shared_ptr<Device> device) {
  if (device->context() == nullptr)
    device_error("this engine was only compiled for {}: load it where there is a GPU to run it", device->name());
  return std::make_unique<CudaStream>(std::move(device));
}

}  // namespace camshaft::cuda

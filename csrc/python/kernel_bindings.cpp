#include <c10/core/GradMode.h>
#include <pybind11/stl.h>

#include <numeric>

#include "kernels/cuda_graph.h"
#include "kernels/nvrtc.h"
#include "python/program.h"
#include "runtime/fused_group.h"

namespace torchscribe::python {
namespace {

using Mode = FusionObserver::Mode;

// Copies the state and the arguments together, so that what they share stays shared.
std::pair<std::shared_ptr<Executable>, py::tuple> copy_call(BoundProgram& original, const py::tuple& arguments) {
  Program program = original.executable().program();
  original.with_state([&](Mirror&) {
    std::vector<Slot> slots = original.executable().slots();
    slots.push_back({Mirror().to_value(arguments)});
    program.slots = copy_slots(slots);
  });
  py::tuple copies = Mirror().to_python(program.slots.back().value);
  program.slots.pop_back();
  return {Executable::create(std::move(program)), std::move(copies)};
}

// A context manager that restores the random generators, without initialising CUDA to do so.
py::object fork_generators() {
  const py::module_ torch = py::module_::import("torch");
  const py::object cuda = torch.attr("cuda");
  std::vector<int> devices(cuda.attr("is_initialized")().cast<bool>() ? cuda.attr("device_count")().cast<int>() : 0);
  std::iota(devices.begin(), devices.end(), 0);
  return torch.attr("random").attr("fork_rng")(devices);
}

// Dtypes, shapes and the path through the program are known only by running it.
std::vector<std::string> kernel_sources(BoundProgram& program, const std::string& method, const py::tuple& arguments,
                                        const std::string& target) {
  if (target != "cpu" && target != "cuda")
    throw py::value_error("target must be 'cpu' or 'cuda', not '" + target + "'");
  auto [executable, copies] = copy_call(program, arguments);
  const c10::AutoGradMode restores_grad_mode(c10::GradMode::is_enabled());
  FusionObserver observer(target == "cuda" ? Mode::ListCuda : Mode::ListCpu);
  const py::object fork = fork_generators();
  const auto leave = [&] { fork.attr("__exit__")(py::none(), py::none(), py::none()); };
  fork.attr("__enter__")();
  try {
    BoundProgram(std::move(executable)).call(method, py::args(copies), py::kwargs());
  } catch (...) {
    leave();
    throw;
  }
  leave();
  return std::move(observer.sources);
}

py::tuple count_fusion(const py::function& run) {
  FusionObserver observer(Mode::Count);
  const py::object result = run();
  return py::make_tuple(result, observer.fused_runs, observer.unfused_runs);
}

std::vector<std::string> cuda_sources(const py::function& run) {
  FusionObserver observer(Mode::ListCuda);
  observer.enters_regions = true;
  run();
  return std::move(observer.sources);
}

py::bytes build_cubin(const std::string& source, int architecture) {
  std::string cubin;
  {
    const py::gil_scoped_release others_may_run;
    cubin = kernels::build_cubin(source, architecture);
  }
  return cubin;
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("kernel_sources", &kernel_sources,
             "Runs a method on copies, and returns the source of each kernel that it would launch on the target.");
  module.def("count_fusion", &count_fusion, py::arg("run"),
             "Returns the result of run(), how many groups it ran as kernels, and how many unfused. For tests.");
  module.def("cuda_sources", &cuda_sources, py::arg("run"),
             "The source of each CUDA kernel that run() would launch, in backward passes too. For tests.");
  module.def("count_graph_launches", &kernels::CudaGraph::count_launches, "In this process. For tests.");
  module.def("build_cubin", &build_cubin, py::arg("source"), py::arg("architecture"),
             "Builds CUDA source with NVRTC for an architecture such as 80. For tests.");
}

}  // namespace torchscribe::python

// Lets Python's signal handlers run while a compiled loop does, so that Ctrl-C stops it.
#include <sys/syscall.h>
#include <unistd.h>

#include "python/bindings.h"
#include "runtime/interruption.h"
#include "system/forking.h"

namespace torchscribe::python {

void install_signal_check() {
  set_signal_check([] {
    // Python runs handlers only on the main thread, so no other need wait for the GIL.
    if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized()) return;
    const Activity waiting(false);
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
  });
}

}  // namespace torchscribe::python

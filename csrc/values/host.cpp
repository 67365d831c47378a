#include "values/host.h"

namespace torchscribe {

const Host* Host::installed_ = nullptr;

}  // namespace torchscribe

// PyTorch's header of this name needs the CUDA toolkit. That of its caching allocator needs only these declarations.
#pragma once

#define C10_CUDA_API

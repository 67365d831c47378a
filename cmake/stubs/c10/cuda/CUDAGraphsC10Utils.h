// PyTorch's header of this name needs the CUDA toolkit. That of its caching allocator needs nothing from it.
#pragma once

#pragma once

#include <cstdint>

namespace torchscribe {

// Always inline, so that code for any instruction set may call them.
[[gnu::always_inline]] constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
[[gnu::always_inline]] constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace torchscribe

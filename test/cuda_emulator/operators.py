"""The operators that CUDA alone has, or has in another way, on CPU tensors. What they save is their own affair."""

import torch


def with_bias(gates, bias):
    return gates if bias is None else gates + bias


def _thnn_fused_lstm_cell(from_input, from_state, c, input_bias=None, state_bias=None):
    i, f, g, o = (with_bias(from_input, input_bias) + with_bias(from_state, state_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * c + i * g
    return o * c.tanh(), c, torch.cat([i, f, g, o], 1)


def _thnn_fused_lstm_cell_backward_impl(of_h, of_c, before, c, saved, has_bias):
    i, f, g, o = saved.chunk(4, 1)
    of_h, of_c = (torch.zeros_like(c) if given is None else given for given in (of_h, of_c))
    of_c = of_c + of_h * o * (1 - c.tanh() ** 2)
    parts = of_c * g * i * (1 - i), of_c * before * f * (1 - f), of_c * i * (1 - g * g), of_h * c.tanh() * o * (1 - o)
    of_gates = torch.cat(parts, 1)
    return of_gates, of_c * f, of_gates.sum(0) if has_bias else None


def _thnn_fused_gru_cell(from_input, from_state, h, input_bias=None, state_bias=None):
    (xr, xz, xn), (hr, hz, hn) = (
        with_bias(from_input, input_bias).chunk(3, 1),
        with_bias(from_state, state_bias).chunk(3, 1),
    )
    r, z = (xr + hr).sigmoid(), (xz + hz).sigmoid()
    n = (xn + r * hn).tanh()
    return n + z * (h - n), torch.cat([r, z, n, h, hn], 1)


def _thnn_fused_gru_cell_backward(of_h, saved, has_bias):
    r, z, n, h, hn = saved.chunk(5, 1)
    of_n = of_h * (1 - z) * (1 - n * n)
    shared = of_n * hn * r * (1 - r), of_h * (h - n) * z * (1 - z)
    of_input, of_state = torch.cat([*shared, of_n], 1), torch.cat([*shared, of_n * r], 1)
    return of_input, of_state, of_h * z, *(gates.sum(0) if has_bias else None for gates in (of_input, of_state))


def _fused_rms_norm_backward(of_result, x, shape, scale, weight, wanted):
    dims = tuple(range(-len(shape), 0))
    unit = x * scale
    of_unit = of_result if weight is None else of_result * weight
    of_x = (of_unit - unit * (of_unit * unit).mean(dims, keepdim=True)) * scale
    of_weight = (of_result * unit).reshape(-1, *shape).sum(0).to(x.dtype) if wanted[1] else None
    return of_x.to(x.dtype).contiguous() if wanted[0] else None, of_weight


def _addmm_activation(bias, a, b, *, beta=1, alpha=1, use_gelu=False):
    """Its GELU is the exact one on the CPU."""
    product = torch.addmm(bias, a, b, beta=beta, alpha=alpha)
    return torch.nn.functional.gelu(product, approximate="tanh") if use_gelu else product.relu()


def variance(x, dim=None, *, correction=None, keepdim=False):
    """CUDA's kernel sums the squares in float32, where they can overflow, and the CPU's in float64."""
    result = torch.var(x, dim, correction=correction, keepdim=keepdim)
    overflows = (result.float() * (x.numel() // max(result.numel(), 1))).isinf()
    return result if x.dtype == torch.float64 else result.masked_fill(overflows, torch.inf)


FOR_CUDA = {
    f"aten::{name}": value for name, value in list(globals().items()) if name.startswith("_") and callable(value)
}
FOR_CUDA["aten::var.correction"] = variance

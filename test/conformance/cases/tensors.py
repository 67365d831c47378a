"""The Python binding's spellings of tensor operations."""

import numpy as np
import torch
import torch.nn.functional as F
from harness import case, model
from torch import nn


def g(*shape):
    return torch.randn(shape, requires_grad=True)


def matrices():
    return [(g(3, 4),), (g(5, 6),)]


def images():
    return [(g(1, 4, 6, 8),), (g(2, 4, 9, 7),)]


@case(matrices)
def results_with_named_fields(x):
    top = x.topk(2, dim=-1)
    values, indices = x.sort(descending=True)
    largest = x.detach().aminmax().max  # it has no derivative in PyTorch 2.11
    return top.values, top[1], values, indices, x.max(0), torch.min(x, dim=1, keepdim=True).indices, largest


@case(matrices)
def conversions_by_every_spelling(x):
    other = torch.zeros(1, dtype=torch.float64)
    return (
        x.to(other),
        x.to("cpu", torch.half, copy=True),
        x.to(device=x.device, dtype=None),
        x.type(torch.LongTensor),
        x.type(other.dtype).type(),
        x.type_as(other).cpu().int(),
        x.to(float),
        x.to(memory_format=torch.contiguous_format),
        isinstance(x, torch.FloatTensor),
    )


@case(matrices)
def factories_and_their_options(x):
    n = x.size(0)
    return (
        torch.zeros(n, 2, dtype=x.dtype, device=x.device, requires_grad=True),
        torch.full((n,), 3),
        torch.arange(1, n, 0.5),
        torch.linspace(0, 1, n),
        torch.eye(n).tril(),
        torch.randint(5, (n,)),
        torch.randperm(n),
        torch.tensor([[n, 2], [3, 4.5]]),
        torch.tensor(range(n)),
        torch.as_tensor(x.shape),
        torch.as_tensor(np.arange(3.0)),
        torch.LongTensor([n, 1]),
        x.new_tensor([1, n]),
        x.new_full(size=[2], fill_value=n),
        x.new(n, 0),
        torch.ones_like(x, dtype=torch.bool),
        torch.empty(0),
    )


@case(matrices)
def numpy_keywords_and_tensors_as_numbers(x):
    two = torch.tensor(2)
    return (
        x.sum(axis=0, keepdims=True),
        torch.cat(tensors=[x, x], axis=1),
        torch.mean(input=x, dim=(0,)),
        x.repeat(two, 1),
        x.narrow(1, 0, two),
        x.clamp(min=two * -0.1, max=0.5),
        x[:two],
        [10, 20, 30][two],
        x * np.float32(0.5) + np.int64(2),
        x.std(0, False),
        x.var(dim=1, correction=0),
        x.split([1, len(x) - 1]),
        x.unflatten(1, (2, -1)),
    )


@case(matrices)
def operators_with_numbers_on_either_side(x):
    whole = (x * 5).long()
    return (
        2 - x,
        2 / x,
        2**x,
        7 // (x.detach().abs() + 1),
        7 % (x.detach().abs() + 1),
        0 < x,
        ~whole,
        3 & whole,
        whole << 1,
        +x,
    )


@case(matrices, grad=False)
def out_arguments_and_in_place_chains(x):
    target, values, indices = torch.empty(0), torch.empty(0), torch.empty(0, dtype=torch.long)
    result = torch.add(x, 1, out=target)
    torch.max(x, 1, out=(values, indices))
    y = x.clone()
    y /= 2
    y **= 2
    y //= 0.25
    return result is target, target, values, indices, y.mul_(2).clamp_(max=3) is y, y


@case(matrices)
def attributes_and_limits(x):
    limits = torch.finfo(x.dtype)
    return (
        x.T,
        x.mT.is_contiguous(),
        x.ndim,
        x.is_cuda or x.is_sparse,
        x.device.type,
        x.dtype.is_floating_point,
        x.shape.numel(),
        x.shape[:-1] + (1,) == (len(x), 1),
        limits.min,
        limits.eps,
        torch.iinfo(x.long().dtype).max,
        torch.promote_types(x.dtype, torch.float64),
        str(x.dtype),
        f"{x.sum():.2f}",
    )


@case(matrices)
def functions_written_in_python(x):
    return (
        torch.einsum("ij,kj->ik", x, x),
        torch.norm(x, p=1, dim=0),
        x.norm(),
        torch.linalg.norm(x, dim=1),
        torch.cdist(x, x + 1),
        torch.meshgrid(x[0], x[:, 0], indexing="ij"),
        torch.unique(x.detach().round(), return_counts=True),
        torch.tensordot(x, x.T, dims=1),
        torch.broadcast_tensors(x[0], x),
        torch.broadcast_shapes(x.shape, (1,)),
        torch.atleast_3d(x),
        torch.fft.rfft(x).abs(),
        torch.special.erf(x),
        torch.nonzero(x > 0, as_tuple=True),
        torch.where(x > 0),
        0.5 in x,
        torch.stft(x[0].repeat(8), 8, window=torch.hann_window(8), return_complex=True).abs(),
    )


@case(matrices)
def operators_called_through_torch_ops(x):
    return torch.ops.aten.add.Tensor(x, 2, alpha=3), torch.ops.aten.relu(x), torch.ops.aten.split(x, 2)


@case(images)
def functional_layers_on_images(x):
    grid = F.affine_grid(torch.eye(2, 3).expand(len(x), 2, 3), x.shape, align_corners=False)
    return (
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=x.shape[-1]),
        F.pad(x, (1, 2, 0, 1), mode="reflect"),
        F.max_pool2d(x, 2, return_indices=True),
        F.adaptive_avg_pool2d(x, (None, 2)),
        F.group_norm(x, 2),
        F.instance_norm(x),
        F.pixel_shuffle(x, 2),
        F.unfold(x, 2),
        F.grid_sample(x, grid, align_corners=False),
        F.dropout2d(x),
        F.local_response_norm(x, 2),
    )


@case(matrices)
def losses(x):
    labels = torch.arange(len(x)) % 3
    return (
        F.cross_entropy(x, labels, label_smoothing=0.1),
        F.mse_loss(x, x.flip(0), reduction="none"),
        F.binary_cross_entropy_with_logits(x, x.detach().sigmoid()),
        F.kl_div(x.log_softmax(1), x.softmax(1).flip(0), reduction="batchmean"),
        F.smooth_l1_loss(x, -x),
        F.one_hot(labels, 3),
        F.gumbel_softmax(x, hard=True),
        nn.CosineSimilarity()(x, x + 1),
    )


@case(matrices)
def distributions(x):
    normal = torch.distributions.Normal(x, x.exp())
    categorical = torch.distributions.Categorical(logits=x)
    action = categorical.sample()
    return normal.rsample(), normal.log_prob(x + 1), action, categorical.log_prob(action), categorical.entropy()


@case(matrices)
def padding_sequences(x):
    return nn.utils.rnn.pad_sequence([row[: index + 1] for index, row in enumerate(x)], batch_first=True)


def sequences():
    return [(g(5, 2, 4),), (g(3, 4),)]


model("rnn_with_and_without_a_batch", lambda: nn.RNN(4, 3, 2, dropout=0.5), sequences, grad=True)
model("lstm_cell", lambda: nn.LSTMCell(4, 3), lambda: [(g(2, 4),), (g(4),)], grad=True)
model("encoder_layer_in_training", lambda: nn.TransformerEncoderLayer(4, 2, 8), sequences, grad=True)

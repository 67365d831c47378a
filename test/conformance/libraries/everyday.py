"""Everyday model code of the kinds that TorchScript, export or ONNX rejected."""

import collections
import types

import numpy as np
import torch
import torch.distributions as D
import torch.nn.functional as F
from harness import case, model
from torch import Tensor, nn
from torch.nn.utils import rnn


def r(*shape):
    return torch.randn(shape)


def rows(width=8):
    return lambda: [(r(3, width),), (r(20, width),)]


@case(rows())
class PolicyDrawsADiscreteAction(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        choices = D.Categorical(logits=self.head(x))
        action = choices.sample()
        return action, choices.log_prob(action), choices.entropy()


@case(rows())
class PolicyWithAFullCovariance(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre, self.spread = nn.Linear(8, 3), nn.Linear(8, 3)

    def forward(self, x):
        factor = torch.diag_embed(F.softplus(self.spread(x)) + 0.1) + torch.ones(3, 3).tril(-1) * 0.2
        gaussian = D.MultivariateNormal(self.centre(x), scale_tril=factor)
        action = gaussian.rsample()
        return action, gaussian.log_prob(action)


@case(rows())
class PolicySquashedByATransform(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        centre, spread = self.head(x).chunk(2, -1)
        squashed = D.TransformedDistribution(D.Normal(centre, spread.exp() * 0.3), [D.TanhTransform(cache_size=1)])
        action = squashed.rsample()
        return action, squashed.log_prob(action).sum(-1)


def padded():
    return [(r(3, 6, 8), torch.tensor([2, 6, 4])), (r(2, 9, 8), torch.tensor([7, 1]))]


@case(padded)
class PackedSequenceRebuiltAroundANorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gru = nn.BatchNorm1d(8), nn.GRU(8, 6, bidirectional=True)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed = rnn.PackedSequence(self.norm(packed.data), *packed[1:])
        return self.gru(packed)[1], packed._replace(data=packed.data * 2).data


@case(lambda: [(r(9, 4), torch.tensor([2, 4, 3])), (r(5, 4), torch.tensor([5]))])
def flat_tokens_are_split_and_padded(tokens, counts):
    pieces = torch.tensor_split(tokens, counts.cumsum(0)[:-1])
    return rnn.pad_sequence(pieces, batch_first=True, padding_value=-1.0), rnn.unpack_sequence(
        rnn.pack_sequence(pieces, False)
    )


@case(lambda: [(r(4, 6),), (r(7, 3),)])
def beam_search_sorts_with_a_lambda(scores):
    beams = [([], 0.0)]
    for step in scores.log_softmax(-1):
        grown = [(path + [token], total + p) for path, total in beams for token, p in enumerate(step.tolist())]
        beams = sorted(grown, key=lambda beam: beam[1] / len(beam[0]) ** 0.7, reverse=True)[:3]
    return [path for path, _ in beams], max(beams, key=lambda beam: beam[1])[1]


@case(lambda: [(r(2, 900),), (r(1, 1500),)])
class SpectrumIsMaskedAndInverted(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Linear(33, 33)

    def forward(self, wave):
        window = torch.hann_window(64, device=wave.device)
        spectrum = torch.stft(wave, 64, 16, window=window, return_complex=True)
        size = spectrum.abs() * self.gain(spectrum.abs().mT).sigmoid().mT
        return torch.istft(size * torch.exp(1j * spectrum.angle()), 64, 16, window=window, length=wave.size(-1))


@case(lambda: [([r(2, 8), r(3, 8)],), ([r(1, 8)],)])
class BranchIsFoundByAFormattedName(nn.Module):
    def __init__(self):
        super().__init__()
        for index in range(3):
            self.add_module(f"stream{index}", nn.Linear(8, 8))

    def forward(self, streams: list[Tensor]):
        return [getattr(self, f"stream{index}")(streams[index]) for index in range(len(streams))]


@case(lambda: [(r(2, 3, 8, 8),), (r(1, 3, 6, 10),)])
class LayersAreBuiltInsideForward(nn.Module):
    def forward(self, x):
        y = nn.Sequential(nn.ReflectionPad2d(1), nn.AvgPool2d(x.size(2) // 2))(x)
        y = nn.Upsample(size=x.shape[2:], mode="bilinear")(y)
        return nn.Softmax(dim=1)(y), nn.MSELoss()(y, x)


@case(lambda: [(r(4, 8),), (r(30, 8),), (r(6, 8),)])
class BufferIsRegisteredAgainWhenItGrows(nn.Module):
    def __init__(self):
        super().__init__()
        self.fill(8)

    def fill(self, length):
        self.length = length
        self.register_buffer(
            "table", torch.outer(torch.arange(length), torch.linspace(0, 1, 8)).cos(), persistent=False
        )

    def forward(self, x):
        if len(x) > self.length:
            self.fill(2 * len(x))
        return x * self.table[: len(x)]


@case(lambda: [(r(2, 3, 8), 0), (r(2, 1, 8), 3), (r(1, 2, 8), 4)], grad=False)
class CacheIsAPlainTensorAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.key, self.keys = nn.Linear(8, 8), torch.zeros(2, 10, 8)

    def forward(self, x, start: int):
        self.keys = self.keys.to(x)
        self.keys[: len(x), start : start + x.size(1)] = self.key(x)
        return x @ self.keys[: len(x), : start + x.size(1)].mT


@case(rows())
class OnlyTheChosenExpertsRun(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(8, 6), nn.ModuleList(nn.Linear(8, 8) for _ in range(6))

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for expert in chosen.unique():
            token, slot = (chosen == expert).nonzero(as_tuple=True)
            total.index_add_(0, token, self.experts[expert](x[token]) * weights[token, slot, None])
        return total


@case(lambda: [(r(6, 8),)])
class AdjacencyIsASparseBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("links", (torch.rand(6, 6) > 0.6).float().to_sparse(), persistent=False)
        self.mix = nn.Linear(8, 8)

    def forward(self, x):
        return torch.sparse.mm(self.links, self.mix(x)).relu()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


model(
    "dynamically_quantised_tagger",
    lambda: torch.ao.quantization.quantize_dynamic(Tagger().eval()),
    lambda: [(r(5, 2, 8),)],
)


def photos():
    return [
        (torch.randint(256, (3, 40, 52), dtype=torch.uint8),),
        (torch.randint(256, (2, 3, 61, 33), dtype=torch.uint8),),
    ]


@case(photos, grad=False)
class PreprocessingWithTransformsV2(nn.Module):
    def __init__(self):
        from torchvision.transforms import v2

        super().__init__()
        self.steps = v2.Compose(
            [
                v2.Resize(24),
                v2.CenterCrop(20),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.4] * 3, [0.2] * 3),
            ]
        )

    def forward(self, image):
        return self.steps(image)


@case(lambda: [(r(8, 4, 4, 3), 8, 8), (r(6, 4, 4, 3), 8, 12)])
def windows_are_put_back_with_a_float_division(windows, height: int, width: int):
    batch = int(len(windows) / (height * width / 16))
    return windows.view(batch, height // 4, width // 4, 4, 4, -1).transpose(2, 3).reshape(batch, height, width, -1)


@case(rows())
class DeviceComesFromTheFirstParameter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))

    @property
    def home(self):
        return next(self.body[0].parameters(recurse=False)).device

    def forward(self, x):
        decay = sum(p.square().sum() for name, p in self.named_parameters() if not name.endswith("bias"))
        return self.body(x.to(self.home, next(self.parameters()).dtype)), decay


@case(rows())
def results_gather_in_a_namespace(x):
    state = types.SimpleNamespace(total=x.sum(0), seen=0)
    for row in x:
        if row[0] > 0:
            state.seen += 1
            state.last = row
    return vars(state), getattr(state, "last", None)


@case(lambda: [(torch.randint(3, (4, 3)),)], grad=False)
class OffsetsAreANumpyArray(nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets, self.table = np.array([0, 3, 6]), nn.Embedding(9, 4)

    def forward(self, fields):
        return self.table(fields + fields.new_tensor(self.offsets))


@case(rows())
def tensors_come_from_legacy_constructors(x):
    sizes = torch.Tensor([len(x), x.size(1)])
    order = torch.LongTensor(list(range(len(x))))
    blank = torch.autograd.Variable(x.data.new(len(x), 2).zero_())
    return blank + sizes, x[order].type(torch.DoubleTensor), x.new([1, 2]), torch.FloatTensor(2, 3).fill_(1), x.type()


@case(rows(), grad=False)
class RecentFramesLiveInADeque(nn.Module):
    def __init__(self):
        super().__init__()
        self.recent = collections.deque(maxlen=3)

    def forward(self, x):
        self.recent.append(x.mean(0))
        return torch.stack(list(self.recent)).mean(0), len(self.recent)


@case(lambda: [(r(2, 5, 8),), (r(1, 9, 16),)])
def scores_are_scaled_by_a_numpy_root(q):
    return (q @ q.mT / np.sqrt(q.size(-1))).softmax(-1)

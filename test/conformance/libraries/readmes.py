"""A first model from each of ten more libraries, after the examples in their READMEs."""

import torch
from harness import Apply, model
from torch import nn, rand, randint, randn


def efficientnet():
    from efficientnet_pytorch import EfficientNet

    return EfficientNet.from_name("efficientnet-b0").eval()


def stochastic_equation():
    import torchsde

    class Equation(nn.Module):
        noise_type, sde_type = "general", "ito"

        def __init__(self):
            super().__init__()
            self.drift, self.noise = nn.Linear(3, 3), nn.Linear(3, 6)

        def f(self, t, y):
            return self.drift(y)

        def g(self, t, y):
            return self.noise(y).view(-1, 3, 2)

    return Apply(lambda self, start, times: torchsde.sdeint(self.equation, start, times), equation=Equation())


def random_field():
    from torchcrf import CRF

    return Apply(lambda self, scores, tags: (self.field(scores, tags), self.field.decode(scores)), field=CRF(5))


def liquid_network():
    from ncps.torch import CfC

    return CfC(20, 50)


def spiking_network():
    import snntorch
    from snntorch import surrogate

    def neurons(**options):
        return snntorch.Leaky(beta=0.5, init_hidden=True, spike_grad=surrogate.fast_sigmoid(), **options)

    def run(self, frames):
        for layer in (self.net[2], self.net[5]):  # `utils.reset` would reach the twin that this is compared with
            layer.reset_mem()
        return [self.net(frame) for frame in frames]

    layers = nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), neurons(), nn.Flatten(), nn.Linear(288, 10), neurons(output=True)
    return Apply(run, net=nn.Sequential(*layers))


def spline_flow():
    import zuko

    def run(self, x, context):
        return self.flow(context).log_prob(x), self.flow(context[0]).sample((64,))

    return Apply(run, flow=zuko.flows.NSF(3, 5, transforms=3, hidden_features=[128] * 3))


def mamba():
    from mambapy.mamba import Mamba, MambaConfig

    return Mamba(MambaConfig(d_model=16, n_layers=2))


def triplet_loss():
    from pytorch_metric_learning.losses import TripletMarginLoss

    return TripletMarginLoss()


def structural_similarity():
    from piq import SSIMLoss

    return SSIMLoss(data_range=1.0)


def tabular_transformer():
    from tab_transformer_pytorch import TabTransformer

    sizes = {"categories": (10, 5, 6, 5, 8), "num_continuous": 10, "dim": 32, "depth": 6, "heads": 8}
    return TabTransformer(**sizes, mlp_act=nn.ReLU(), continuous_mean_std=randn(10, 2))


def declare(build, inputs, **options):
    model(build.__name__, build, lambda: [inputs(2), inputs(3)], **options)


declare(efficientnet, lambda n: (randn(n, 3, 224, 224),))
declare(stochastic_equation, lambda n: (rand(n, 3), torch.linspace(0, 0.01, 4)), refuse="torchsde.sdeint")
declare(random_field, lambda n: (randn(3 * n, n, 5), randint(5, (3 * n, n))))
declare(liquid_network, lambda n: (randn(n, 2 * n, 20), torch.zeros(n, 50)))
declare(spiking_network, lambda n: (rand(3 * n, n, 1, 16, 16),))
declare(spline_flow, lambda n: (randn(n, 3), randn(n, 5)))
declare(mamba, lambda n: (randn(n, 128 // n, 16),))
declare(triplet_loss, lambda n: (randn(4 * n, 4), randint(3, (4 * n,))))
declare(structural_similarity, lambda n: (rand(1, 3, 130 * n, 130 * n), rand(1, 3, 130 * n, 130 * n)))
declare(tabular_transformer, lambda n: (randint(5, (n, 5)), randn(n, 10)))

"""Unmodified e3nn, MACE, PyG, torchdiffeq and torch.func."""

import torch
from harness import Apply, model
from torch import nn


def import_e3nn():
    torch.serialization.add_safe_globals([slice])  # e3nn 0.4.4 loads its constants with torch.load
    import e3nn.nn
    import e3nn.o3

    return e3nn


def tensor_product():
    return import_e3nn().o3.FullyConnectedTensorProduct("2x0e + 2x1o", "1x0e + 1x1o", "2x0e + 2x1o").eval()


model("e3nn_tensor_product", tensor_product, lambda: [(torch.randn(n, 8), torch.randn(n, 4)) for n in (3, 7)])


def mace():
    o3 = import_e3nn().o3
    import numpy as np
    from mace import modules

    block = modules.interaction_classes["RealAgnosticResidualInteractionBlock"]
    net = modules.ScaleShiftMACE(
        r_max=4.0,
        num_bessel=4,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls=block,
        interaction_cls_first=block,
        num_interactions=2,
        num_elements=2,
        hidden_irreps=o3.Irreps("4x0e + 4x1o"),
        MLP_irreps=o3.Irreps("4x0e"),
        gate=torch.nn.functional.silu,
        atomic_energies=np.array([1.0, 3.0]),
        avg_num_neighbors=4,
        atomic_numbers=[1, 8],
        correlation=2,
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )
    return Apply(mace_energy_and_forces, net=net)


def mace_energy_and_forces(self, data):
    with torch.enable_grad():
        out = self.net(data, compute_force=True)
    return out["energy"].detach(), out["forces"].detach()


def all_pairs(n):
    return (~torch.eye(n, dtype=torch.bool)).nonzero().T.contiguous()


def molecule(n):
    edges = all_pairs(n)
    return {
        "positions": torch.randn(n, 3),
        "edge_index": edges,
        "shifts": torch.zeros(edges.shape[1], 3),
        "unit_shifts": torch.zeros(edges.shape[1], 3),
        "cell": torch.zeros(3, 3),
        "batch": torch.zeros(n, dtype=torch.long),
        "ptr": torch.tensor([0, n]),
        "node_attrs": torch.eye(2)[torch.randint(2, (n,))],
    }


model("mace_forces", mace, lambda: [(molecule(3),), (molecule(5),)])


def graphs():
    return [(torch.randn(n, 8), torch.randint(n, (2, e))) for n, e in [(5, 12), (9, 30)]]


def pyg(name, **options):
    def build():
        import torch_geometric.nn

        return getattr(torch_geometric.nn, name)(8, 16, num_layers=2, out_channels=4, **options).eval()

    return build


model("pyg_gcn", pyg("GCN"), graphs)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))

    def forward(self, t, y):
        return self.net(y)


def ode(method):
    def build():
        from torchdiffeq import odeint

        return Apply(lambda self, y, t: odeint(self.field, y, t, method=method, rtol=1e-4, atol=1e-5), field=Field())

    return build


def initial_values():
    return [(torch.randn(b, 2), torch.linspace(0, 1, n)) for b, n in [(2, 4), (5, 7)]]


model("torchdiffeq_rk4", ode("rk4"), initial_values)


def points():
    return [(torch.randn(3, 2),), (torch.randn(6, 2),)]


def with_mlp(function):
    return lambda: Apply(function, net=Field().net)


def per_sample_gradients(self, x):
    def loss(weights, row):
        return torch.func.functional_call(self.net, weights, (row,)).square().sum()

    weights = {name: value.detach() for name, value in self.net.named_parameters()}
    return torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, x)


model("func_vmap", with_mlp(lambda self, x: torch.vmap(self.net)(x)), points)
model("func_grad", with_mlp(lambda self, x: torch.func.grad(lambda y: self.net(y).sum())(x)), points)
model("func_per_sample_gradients", with_mlp(per_sample_gradients), points)
model("autograd_functional_jacobian", with_mlp(lambda self, x: torch.autograd.functional.jacobian(self.net, x)), points)

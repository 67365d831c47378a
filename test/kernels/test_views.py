"""Views, gathers and concatenation inside groups."""

import pytest
import torch
import torch.nn.functional as F

import torchscribe as ts


def test_slices_of_inputs(agrees):
    def function(x):
        corners = x[:, None, 2] - x[None, :, 0] + x[..., -1:].t()
        return corners, x[1:-1:2, :3] * x.narrow(0, -2, 1)[:, 1:], x.select(1, 0).unsqueeze(1).expand(-1, 3) + 1

    program = ts.script(function)
    for x in (torch.randn(5, 4), torch.randn(4, 131).t(), torch.randn(9, 8)[1:, ::2]):
        agrees(program, function, x)


def test_gates_of_a_cell(agrees):
    def function(a, b, c):
        i, f, g, o = (a + b).chunk(4, dim=1)
        c = F.layer_norm(torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g), c.shape[1:])
        return c, torch.sigmoid(o) * torch.tanh(c)

    program = ts.script(function)
    for batch, size in [(1, 64), (3, 13), (90, 100)]:
        agrees(program, function, torch.randn(batch, 4 * size), torch.randn(4 * size), torch.randn(batch, size))
    with pytest.raises(ValueError, match="not enough values"):
        program(torch.randn(2, 3), torch.randn(3), torch.randn(2, 1))


def test_splits(agrees):
    def function(x):
        a, b = x.split([1, 4], -1)
        first, second, third = x.unbind(0)
        return a * b + x.split(2, -1)[-1], first - second * third

    agrees(ts.script(function), function, torch.randn(3, 7, 5))


def test_rotation_by_halves(agrees):
    def function(x, cos, sin):
        half = x.shape[-1] // 2
        x = x.transpose(1, 2)
        return x * cos.unsqueeze(1) + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin.unsqueeze(1)

    program = ts.script(function)
    for length, size in [(1, 48), (5, 7), (70, 130)]:
        agrees(program, function, torch.randn(2, length, 3, size), *torch.randn(2, 2, length, size))


def test_pieces_are_computed_in_place(agrees):
    def function(x, y):
        return torch.cat([x + 1, y * x.amax(1, keepdim=True)], 1), torch.stack([x * 2, -x], -1)

    program = ts.script(function)
    x, y = torch.randn(2, 3, 4, 5), torch.randn(2, 9, 4, 5)
    agrees(program, function, x, y)
    last = [t.contiguous(memory_format=torch.channels_last) for t in (x, y)]
    agrees(program, function, *last, runs=None)
    with pytest.raises(RuntimeError, match="same number of dimensions"):
        program(x, torch.randn(2, 9, 4, 5)[None])


def test_reshape_copies_only_where_eager_does(agrees):
    def function(x):
        return x.reshape(x.size(0), -1) + 1, (x * 2).flatten(1).sum(1), x.contiguous().view(-1) * 3

    program = ts.script(function)
    for x in (torch.randn(3, 4, 5), torch.randn(5, 4, 3).permute(2, 1, 0), torch.randn(4, 5, 3).permute(2, 0, 1)):
        agrees(program, function, x)
    with pytest.raises(RuntimeError, match="view size is not compatible"):
        ts.script(lambda x: x.t().view(-1) + 1)(torch.randn(3, 4))


def test_gathers(agrees):
    def function(table, best, rest):
        overlap = (table[best, 2:] - table[rest, :2]).clamp(min=0).prod(-1)
        return overlap + table[:, 0][rest], table[:, rest % 4] * 2

    program = ts.script(function)
    table = torch.randn(50, 4)
    for shape in [(1,), (37,), (3, 5)]:
        for best in (0, -7):
            agrees(program, function, table, torch.tensor(best), torch.randint(-50, 50, shape))
    agrees(program, function, table, torch.tensor(1), torch.randint(50, (9,), dtype=torch.int32))
    for best, rest in [(50, 0), (0, 50), (0, -51)]:
        with pytest.raises(IndexError):
            program(table, torch.tensor(best), torch.tensor([1, rest]))


def test_lookups_reject_negative_positions(agrees):
    def function(table, ids):
        rows = F.embedding(ids, table) + table.index_select(0, ids[0])
        return rows, table.gather(0, ids) * 2

    program = ts.script(function)
    table = torch.randn(20, 11)
    agrees(program, function, table, torch.randint(20, (3, 6)))
    with pytest.raises(IndexError):
        program(table, torch.full((3, 6), -1))


def test_mask_is_no_gather(agrees):
    def function(x, index):
        return (x[index] * 2 + 1).sum()

    x = torch.randn(9)
    agrees(ts.script(function), function, x, x > 0, runs=(1, 1))


def test_views_that_leave_the_group_are_real():
    def function(x):
        row = x[0]
        return row, row + 1, x[1].float(), (x * 2 + 1).t()

    x = torch.randn(3, 4)
    row, _, cast, transposed = ts.script(function)(x)
    assert row._base is x and cast._base is x and transposed._base is not None


def test_counter_as_an_index_stays_outside():
    def function(x):
        total = x[0] * 0
        for t in range(x.size(0)):
            total = total * 0.5 + x[t]
        return total

    text = str(ts.script(function).graph_for(torch.randn(4, 3)))
    [line] = [line for line in text.splitlines() if "view_index" in line and "%t" in line]
    assert not line.startswith("    ")


def test_plans_follow_sizes_and_numbers(agrees):
    def function(x, rows: int, scale: float):
        return (x.view(rows, -1) * scale).sum(1)

    program = ts.script(function)
    for rows in range(1, 200):
        agrees(program, function, torch.randn(rows * 24), rows * (1 + rows % 2), rows / 200)


def rotated_halves(x, cos, sin):
    half = x.size(-1) // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin


def rotated_and_cast(x, cos, sin):
    (a, b), cos, sin = x.chunk(2, -1), cos[..., :32], sin[..., :32]
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1).to(torch.bfloat16)


def interleaved(x, cos, sin):
    a, b, cos, sin = x[..., ::2], x[..., 1::2], cos[..., :32], sin[..., :32]
    return torch.stack((a * cos - b * sin, a * sin + b * cos), -1) * 2


@pytest.mark.parametrize("function", [rotated_halves, rotated_and_cast, interleaved])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_rotary_embedding_is_one_kernel(agrees, function, target):
    inputs, program = (torch.randn(2, 7, 4, 64).transpose(1, 2), *torch.randn(2, 7, 64)), ts.script(function)
    agrees(program, function, *inputs, runs=(1, 0))
    assert len(ts.kernels(program, inputs, target=target)) == 1


@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 1), (2, 3, 5), (2, 1, 1)])
@pytest.mark.parametrize("dim", [0, 1])
def test_what_meets_a_concatenation_may_broadcast(agrees, shape, dim):
    def function(x, other):
        joined = torch.cat((x.narrow(dim, 2, x.size(dim) - 2) + 1, x.narrow(dim, 0, 2)), dim)
        return torch.where(other > 0, other.sin(), joined.float()) - other * x.exp()

    for x in torch.randn(3, 5), torch.randn(5, 3).t():
        agrees(ts.script(function), function, x, torch.randn(shape))

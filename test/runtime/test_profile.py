"""program.profile, and what torch.profiler sees of a call."""

import torch

import torchscribe as ts


def steps(x, count: int):
    for _ in range(count):
        x = x.sin() * 2 + 1
    return torch.linalg.det(x)


def test_time_is_given_by_line_and_kernel():
    profile = ts.script(steps).profile(torch.eye(3), count=4)
    calls = {(row.source, row.work): row.calls for row in profile.rows}
    assert calls["x = x.sin() * 2 + 1", "fused(sin, mul, add)"] == 4
    assert calls["return torch.linalg.det(x)", "aten::linalg_det"] == 1
    assert [row.seconds for row in profile.rows] == sorted((row.seconds for row in profile.rows), reverse=True)
    assert f"test_profile.py:{steps.__code__.co_firstlineno + 2}" in str(profile)


def test_calls_and_kernels_show_in_torch_profiler():
    program = ts.script(steps)
    with torch.profiler.profile() as profile:
        program(torch.eye(3), 4)
    names = [event.name for event in profile.events()]
    assert names.count("torchscribe::fused(sin, mul, add)") == 4
    assert names.count("torchscribe::forward") == 1
    assert "aten::linalg_det" in names

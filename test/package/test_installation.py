"""What the package requires, and what importing it says when it was built for something else.

tools/check-packages builds and installs the real packages, which takes too long for a test.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

import torchscribe

ROOT = Path(__file__).parents[2]
PACKAGE = Path(torchscribe.__file__).parent
MINOR = ".".join(torch.__version__.split(".")[:2])


def import_error(package):
    with pytest.raises(ImportError) as caught:
        runpy.run_path(str(package / "_installation.py"))
    return str(caught.value)


@pytest.fixture
def installed(tmp_path):
    """A copy of the check, as if it were installed after a build for torch 2.5."""
    (package := tmp_path / "torchscribe").mkdir()
    (package / "lib").mkdir()
    (package / "lib/torch-version.txt").write_text("2.5.1+cpu\n")
    shutil.copy(PACKAGE / "_installation.py", package)
    return package


def test_another_torch_is_refused_before_the_native_parts_load():
    code = "import sys, torch; torch.__version__ = '2.1.0'\ntry: import torchscribe\n"
    code += "finally: print('torchscribe._C' in sys.modules)"
    env = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)
    assert result.stdout == "False\n"
    assert f"ImportError: torchscribe was built for torch {MINOR}." in result.stderr
    assert "but this is torch 2.1.0" in result.stderr
    assert f"pip install 'torch=={MINOR}.*'" in result.stderr
    assert str(ROOT / "tools/build") in result.stderr


def test_another_patch_release_or_flavour_is_accepted(monkeypatch, installed):
    monkeypatch.setattr(torch, "__version__", "2.5.0a0+git1234")
    runpy.run_path(str(installed / "_installation.py"))
    monkeypatch.setattr(torch, "__version__", "2.50.1+cpu")
    assert "built for torch 2.5.1+cpu" in import_error(installed)


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "file:///repository", "vcs_info": {"vcs": "git", "commit_id": "1f"}}, "git+file:///repository@1f"),
        ({"url": "file:///a%20b/checkout", "dir_info": {}}, "file:///a%20b/checkout"),
        ({"url": "file:///torchscribe.whl", "archive_info": {}}, "path/to/torchscribe-source"),
    ],
)
def test_the_advice_builds_what_was_installed(installed, origin, source):
    (record := installed.with_name("torchscribe-1.dist-info")).mkdir()
    (record / "direct_url.json").write_text(json.dumps(origin))
    assert f"--no-build-isolation --no-cache-dir --no-deps --force-reinstall {source}\n" in import_error(installed)


def test_a_missing_build_is_named(installed):
    (installed / "lib/torch-version.txt").unlink()
    assert "has not been built for Python 3." in import_error(installed)


@pytest.fixture
def backend(tmp_path):
    """Calls a hook of the build backend as pip does, in a copy of the project, and gives its result."""
    project = tmp_path / "project"
    for name in ("cmake", "csrc", "python", "test"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("*.so", "bin", "__pycache__"))
    for name in ("CMakeLists.txt", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, project)

    def call(hook, *arguments, **environment):
        code = f"import json, setup; print(); print(json.dumps(setup.{hook}(*{list(map(str, arguments))})))"
        env = {**os.environ, **environment}
        output = subprocess.check_output([sys.executable, "-c", code], cwd=project, env=env, text=True)
        return json.loads(output.splitlines()[-1])

    return call


def test_an_isolated_build_takes_the_installed_torch_and_requires_its_minor_version(backend, tmp_path):
    # As under pip's isolation, PYTHONPATH keeps `import` from finding the installed one.
    (hiding := tmp_path / "hiding").mkdir()
    (hiding / "torch.py").write_text("raise ImportError")
    assert backend("get_requires_for_build_wheel", PYTHONPATH=str(hiding)) == []
    folder = backend("prepare_metadata_for_build_wheel", tmp_path, PYTHONPATH=str(hiding))
    assert f"Requires-Dist: torch=={MINOR}.*\n" in (tmp_path / folder / "METADATA").read_text()


def test_the_source_distribution_has_all_that_the_build_reads_and_admits_any_supported_torch(backend, tmp_path):
    with tarfile.open(tmp_path / backend("build_sdist", tmp_path)) as archive:
        members = {member.name.partition("/")[2]: member for member in archive}
        assert "Requires-Dist: torch<2.15,>=2.11\n" in archive.extractfile(members["PKG-INFO"]).read().decode()
    sources = [*ROOT.glob("csrc/**/*.*"), *ROOT.glob("cmake/**/*.*"), *ROOT.glob("python/torchscribe/**/*.py")]
    needed = {"CMakeLists.txt", "setup.py", *(str(path.relative_to(ROOT)) for path in sources if path.suffix != ".pyc")}
    assert needed - set(members) == set()
    assert not [name for name in members if name.startswith(("test/", "python/torchscribe/lib/"))]

"""Runs the snippets of a page under docs/. A snippet whose first line is a comment with only a file name is a file."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
_FENCE = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?:#|//|/\*) ([\w/-]+\.\w+)(?: \*/)?\n")


def blocks(page):
    """(language, text) of each fenced block of docs/`page`, in order."""
    return _FENCE.findall((DOCS / page).read_text())


def snippets(page, language):
    """The page's blocks in one language, less those that are files."""
    found = [text for its_language, text in blocks(page) if its_language == language and not _FILE_NAME.match(text)]
    assert found, f"{page} has no {language} snippet"
    return found


def write_files(page, folder):
    """Writes each block that starts like `# model.py` or `// main.cpp` into `folder`."""
    for _, text in blocks(page):
        if name := _FILE_NAME.match(text):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(text)


def run_python(page, folder, **names):
    """Runs the page's Python snippets as one script in `folder`, with `names` defined. Gives its globals."""
    script = folder / f"{Path(page).stem}_snippets.py"  # the compiler needs the source in a file
    script.write_text("\n".join(snippets(page, "python")))
    before = os.getcwd()
    os.chdir(folder)
    try:
        return runpy.run_path(str(script), names, script.stem)
    finally:
        os.chdir(before)


def run_shell(snippet, folder):
    """Runs a snippet in `folder`, with this checkout's `python`, `torchscribe` and `torchscribe-run`. Gives stdout."""
    packages = DOCS.parent / "python"
    path = os.pathsep.join([str(packages / "torchscribe/bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", f'torchscribe() {{ python -m torchscribe "$@"; }}\n{snippet}'],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(packages)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{snippet}\n{done.stdout}{done.stderr}"
    return done.stdout

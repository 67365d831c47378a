"""The report, which is whole at every moment."""

from __future__ import annotations

import dataclasses
from pathlib import Path


@dataclasses.dataclass
class Outcome:
    summary: str = ""
    failures: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    table: list[str] = dataclasses.field(default_factory=list)
    seconds: float = 0
    has_ended: bool = False


@dataclasses.dataclass
class Report:
    path: Path
    sections: Path  # a folder, with a file for each step
    machine: str

    def keep(self, step: str, outcome: Outcome) -> str:
        """Gives the step's section."""
        verdict = "CUT OFF after" if not outcome.has_ended else "FAILED in" if outcome.failures else "passed in"
        parts = [
            f"## {step}: {verdict} {outcome.seconds:.0f} s",
            self.machine,
            outcome.summary,
            "\n".join(outcome.table),
        ]
        for heading, lines in (("Failures", outcome.failures), ("Left out", outcome.left_out)):
            if lines:
                parts.append("\n".join([f"{heading}:", "", "```text", *lines, "```"]))
        section = "\n\n".join(filter(None, parts)) + "\n"
        replace(self.sections / f"{step}.md", section)
        kept = [file.read_text() for file in sorted(self.sections.glob("*.md"))]
        replace(self.path, "\n".join(["# tools/gpu-check\n", *kept]))
        return section


def replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(text)
    partial.replace(path)

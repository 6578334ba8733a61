"""Where figures go: the terminal, a JSON file and docs/performance.md."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from support.commands import REPOSITORY

PAGE = REPOSITORY / "docs/performance.md"


@dataclasses.dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    remark: str = ""


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    kernel = ".".join(os.uname().release.split(".")[:2])
    return f"{cores} cores of {model[1] if model else os.uname().machine}, Linux {kernel}"


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Padded, so that it reads in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        for row in (rows[0], rule, *rows[1:])
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def replace_section(name: str, text: str) -> None:
    """Between the page's markers for `name`, which are appended if it has none."""
    begin, end = f"<!-- begin bench/run {name} -->", f"<!-- end bench/run {name} -->"
    page = PAGE.read_text() if PAGE.exists() else "# Performance\n"
    if begin not in page:
        page += f"\n{begin}\n{end}\n"
    before, _, rest = page.partition(begin)
    if end not in rest:
        sys.exit(f"{PAGE} has the line {begin} but not {end} after it; add it")
    PAGE.write_text(f"{before}{begin}\n{text}\n{end}{rest.partition(end)[2]}")


def command_line(name: str) -> str:
    """Without the options that name places on this machine."""
    arguments = re.sub(r" --(docs|(dir|json)[ =]('[^']*'|\S+))", "", f" {shlex.join(sys.argv[1:])}")
    return f"bench/run {name}{arguments}".strip()


def report(options: argparse.Namespace, method: str, body: str, records: Sequence[object]) -> None:
    text = f"{body}\n\n`{command_line(options.name)}` on {describe_machine()}. {method}"
    print(text)
    if options.json:
        whole = {"machine": describe_machine(), "method": method, "results": records}
        options.json.write_text(json.dumps(whole, indent=2, default=dataclasses.asdict) + "\n")
    if options.docs:
        replace_section(options.name, text)


def report_figures(options: argparse.Namespace, method: str, figures: list[Figure]) -> None:
    def show(figure: Figure) -> str:
        number = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
        return f"{number} {figure.unit}"

    rows = [["", "measured", "which is"], *([f.name, show(f), f.remark] for f in figures)]
    report(options, method, markdown_table(rows), figures)

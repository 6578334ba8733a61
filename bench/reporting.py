"""Where figures go: the terminal, a JSON file and docs/performance.md."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from measuring import progress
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
    processor = model[1] if model else os.uname().machine
    return f"{cores} {'core' if cores == 1 else 'cores'} of {processor}, Linux {kernel}"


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
    """Without the options that name places on this machine, or the parts to run."""
    hidden = r" --(docs|(work|on)( [a-z]+)+|(dir|json)[ =]('[^']*'|\S+))"
    arguments = re.sub(hidden, "", f" {shlex.join(sys.argv[1:])}")
    return f"bench/run {name}{arguments}".strip()


def publish(options: argparse.Namespace, name: str, method: str, body: str) -> None:
    text = f"{body}\n\n`{command_line(name)}` on {describe_machine()}. {method}"
    print(text, flush=True)
    if options.docs:
        replace_section(name, text)


def save_json(options: argparse.Namespace, method: str, records: Sequence[object]) -> None:
    if options.json:
        whole = {"machine": describe_machine(), "method": method, "results": records}
        options.json.write_text(json.dumps(whole, indent=2, default=dataclasses.asdict) + "\n")


def report(options: argparse.Namespace, method: str, body: str, records: Sequence[object]) -> None:
    publish(options, options.name, method, body)
    save_json(options, method, records)


def table_of(figures: Sequence[Figure]) -> str:
    def show(figure: Figure) -> str:
        number = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
        return f"{number} {figure.unit}"

    return markdown_table(
        [["", "measured", "which is"], *([f.name, show(f), f.remark] for f in figures)]
    )


Measure = Callable[[argparse.Namespace], Iterator[Figure]]


@dataclasses.dataclass(frozen=True)
class Part:
    """A piece of a benchmark that can be run by itself, and has a table of its own."""

    measure: Measure
    method: str  # may name options in braces


def add_part_option(parser: argparse.ArgumentParser, parts: Mapping[str, Part]) -> None:
    parser.add_argument(
        "--work", nargs="+", choices=parts, default=list(parts), help="the parts to run"
    )


def report_parts(options: argparse.Namespace, parts: Mapping[str, Part]) -> None:
    methods, records = [], []
    for name in options.work:
        figures = []
        for figure in parts[name].measure(options):
            progress(f"{figure.name}: {figure.value:.2f} {figure.unit} {figure.remark}")
            figures.append(figure)
        methods.append(parts[name].method.format_map(vars(options)))
        publish(options, f"{options.name} --work {name}", methods[-1], table_of(figures))
        records += figures
    save_json(options, " ".join(methods), records)

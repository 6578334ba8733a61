"""That `strewfs bench` and its chart work. Nothing here depends on how fast they are."""

import json
import sys
from xml.etree import ElementTree

import pytest

from support.commands import REPOSITORY, run, strewfs

SCHEMES = {"rs", "aes", "chacha", "ssms", "aont-rs", "caont-rs", "shamir", "secure-raid"}


@pytest.fixture(scope="module")
def report():
    return json.loads(strewfs("bench", "--quick", "--json").stdout)


def draw(text, expect=0):
    return run(sys.executable, REPOSITORY / "bench/scheme_chart.py", input=text, expect=expect)


def test_every_scheme_is_measured_in_every_operation(report):
    for table in ("schemes", "defaults", "limits"):
        assert {row["scheme"] for row in report[table]} == SCHEMES
    for figure in ("encode", "decode", "degraded", "rebuild", "cell_read_us"):
        assert all(row[figure] > 0 for row in report["schemes"] + report["ciphers"])


def test_the_peer_runs_in_all_four_shapes(report):
    shapes = [(r["k"], r["r"]) for r in report["peers"] if r["coder"] == "liberasurecode jerasure"]
    assert shapes == [(6, 3), (10, 4), (11, 7), (20, 4)]


def test_only_the_named_table_is_printed():
    lines = strewfs("bench", "--quick", "random").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["random", "aes-256-ctr", "kernel"]


def test_an_unknown_table_is_refused_with_the_choices():
    assert "limits" in strewfs("bench", "speed", expect=2).stderr


def test_the_chart_names_every_scheme(report):
    chart = ElementTree.fromstring(draw(json.dumps(report)).stdout)
    assert {element.text for element in chart.iter()} >= SCHEMES


@pytest.mark.parametrize("text", ["", "[]", '{"schemes": []}'])
def test_the_chart_refuses_other_input(text):
    result = draw(text, expect=1)
    assert result.stdout == ""
    assert "strewfs bench" in result.stderr

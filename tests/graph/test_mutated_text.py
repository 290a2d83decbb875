"""Damaged text is refused with a ParseError, or is a valid Program. GRAPHC_MUTATIONS sets how many are tried."""

import os
import random
import re

import pytest
from graph.samples import SAMPLES, built

from graphc import ir

MUTATIONS = int(os.environ.get("GRAPHC_MUTATIONS", "100"))
ODD_TOKENS = ["-1", "0", "1.5", "nan", "none", "true", "[]", '""', "n9", "f64", "%x", "\0", "é", str(2**40), str(2**63)]


def mutated(text, rng):
    parts = re.findall(r".*\n" if rng.random() < 0.2 else r'%?"[^"]*"|%?[\w.@]+|\s+|.', text)
    at = rng.randrange(len(parts))
    alike = [
        part
        for part in parts
        if part[0].isdigit() == parts[at][0].isdigit() and (part[0] == "%") == (parts[at][0] == "%")
    ]
    rest = parts[at + 1 :]
    choices = [[], rest, [parts[at], parts[at], *rest], [rng.choice(ODD_TOKENS), *rest], [rng.choice(alike), *rest]]
    return "".join(parts[:at] + rng.choice(choices))


@pytest.mark.parametrize("sample", SAMPLES)
def test_mutated_text(sample):
    text, accepted = built(sample)[0].to_text(), 0
    for seed in range(MUTATIONS):
        try:
            program = ir.parse(mutated(text, random.Random(seed)), f"seed {seed}")
        except ir.ParseError as error:
            assert min(error.line, error.column) > 0
            continue
        accepted += 1
        assert ir.parse(program.to_text(), f"seed {seed}, printed").to_text() == program.to_text(), f"seed {seed}"
    assert 0 < accepted < MUTATIONS / 2

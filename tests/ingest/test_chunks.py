"""Large files, which are parsed in chunks. Here the chunks are made small instead."""

import random

import pytest

from models.errors import GradfitError
from tests.ingest.test_properties import ROUNDS

ODD_CELLS = [
    *("", " ", "NA", "n/a", "nan", "inf", "1e999", "oops", "007", " 007", "0x1F", "2.5", "1,5"),
    *("-0", "+3", " 4 ", str(2**53 + 1), "9" * 20, "5'11\"", '"a,b"', '"a\nb"', '"a""b"', '"5"'),
    *('"open', '"a"b', "\n", "\r", "\n\n", "\n,,,\n", "\nNA,NA,,NA\n", "é", "\0", "x^", ",", ",,"),
]


def outcome(upload, text):
    try:
        result = upload(text)
    except GradfitError as error:
        return error.code, error.detail
    return result.values, result.types, result.warnings, result.summary.parsing


@pytest.fixture
def in_chunks(as_large, upload):
    def read(text):
        with as_large(250):
            return outcome(upload, text)

    return read


def table(rng, word="w"):
    return [[f"{rng.gauss():.4f}", str(rng.randrange(99)), word, f"{at}.5"] for at in range(40)]


def written(rows, line_end="\n"):
    return line_end.join(map(",".join, [list("abcd"), *rows, []]))


def test_chunks_read_as_the_whole_does(upload, in_chunks):
    rng = random.Random(0)
    for odd_cell in ODD_CELLS * (ROUNDS // 50):
        rows = table(rng, rng.choice(["w", '"w,x"', '"w"']))
        row = rng.choice(rows[18:])
        row[rng.randrange(4)] = odd_cell
        del row[rng.choice([3, 4, 4, 4, 4]) :]
        text = written(rows, rng.choice(["\n", "\n", "\r\n"]))
        assert in_chunks(text) == outcome(upload, text), text


@pytest.mark.parametrize("cell", ['"a\nb\r\nc"', '"a\\"\nb"', "a\\\nb"])
def test_no_chunk_ends_inside_a_cell(upload, in_chunks, cell):
    rows = table(random.Random(0), cell)
    rows[0][2] = '"a \\"b\\" c"' if "\\" in cell else "5'11\""
    values, *_ = whole = outcome(upload, written(rows))
    assert len(values["c"]) == len(rows)
    assert in_chunks(written(rows)) == whole

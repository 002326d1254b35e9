"""The tutorial: its commands, run as written, must give the numbers and pictures that it shows."""

import os
import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.processes import GRADFIT, environment

pytestmark = pytest.mark.one_database

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()
PICTURES = ROOT / "docs/images/tutorial"
# Each block of commands, with the text that follows it.
STEPS = re.findall(r"```sh\n(.*?)```(.*?)(?=```sh|\Z)", PAGE, re.DOTALL)
# A comma counts as a thousands separator, unless it looks like one between the numbers of a list.
NUMBER = r"-?\d+(?:,\d{3}(?![\d.]\d\d))*(?:\.\d+)?(?:e[+-]?\d+)?"
END_OF_STEP = "-- end of step --"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".venv").symlink_to(GRADFIT.parents[1])
    return folder


@pytest.fixture(scope="module")
def printed(server, folder):
    """The output of each step, from one shell that runs them all."""
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in STEPS)
    ran = subprocess.run(
        ["bash", "-ec", script.replace("http://127.0.0.1:8000", server.url)],
        cwd=folder,
        env=environment(url=server.url, NO_PROXY="*"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout
    return ran.stdout.split(END_OF_STEP)[:-1]


def number(text):
    return Decimal(text.replace(",", ""))


def test_each_bold_number_is_printed_in_its_order_by_the_commands_above_it(printed):
    checked = 0
    for (_, text), output in zip(STEPS, printed, strict=True):
        assert '"detail"' not in output
        # Each search consumes this iterator up to its match, which checks the numbers' order.
        unread = map(number, re.findall(rf"(?<![\w.]){NUMBER}(?!\w)", output))
        for quoted in map(number, re.findall(rf"\*\*({NUMBER})\*\*", text)):
            half_a_digit = Decimal("0.5").scaleb(quoted.as_tuple().exponent)
            assert any(abs(found - quoted) <= half_a_digit for found in unread), (quoted, output)
            checked += 1
    assert checked == len(re.findall(r"\*\*-?\d", PAGE)) > 30


def test_each_picture_comes_from_a_request(printed, folder):
    drawn = {path.name: path for path in folder.glob("*.svg")}
    assert all("<svg" in path.read_text() for path in drawn.values())
    if os.environ.get("GRADFIT_TEST_REDRAW"):
        shutil.rmtree(PICTURES, ignore_errors=True)
        PICTURES.mkdir(parents=True)
        for path in drawn.values():
            shutil.copy(path, PICTURES)
    shown = set(re.findall(r"\(images/tutorial/(.*?)\)", PAGE))
    assert set(drawn) == shown == {path.name for path in PICTURES.iterdir()}

"""What all plots share: size, colours, users' text, and the two formats."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from rich.cells import cell_len, set_cell_size

from service.plots import fonts
from service.plots.schemas import Format, Look

CSS_DPI = 96
FONT_SIZE, SMALL_SIZE = 9.5, 8.5
# The mean width of a letter, in pixels.
LETTER = 6.8
# Persian and Indic spelling needs them, though they are not printable.
JOINERS = "\u200c\u200d"
NO_FONT = "The server has no font for some letters: install Noto fonts, or ask for SVG."

# It would log each fallback font that has no bold face.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


class Palette(NamedTuple):
    paper: str
    ink: str
    muted: str
    rule: str
    series: list[str]


PALETTES = {
    "light": Palette(
        *("#ffffff", "#1b2130", "#5d6679", "#e4e7ee"),
        ["#3b5bdb", "#e8710a", "#0c9a74", "#c2389b", "#1a9fd0", "#9a7b00", "#d6333a", "#5d6679"],
    ),
    "dark": Palette(
        *("#171b24", "#e7eaf1", "#9aa3b5", "#2b3140"),
        ["#8199ff", "#ffa14f", "#3fd0a4", "#f080cf", "#5cc8f0", "#dcc04a", "#ff7b80", "#9aa3b5"],
    ),
}


class Canvas:
    def __init__(self, look: Look, file_format: Format) -> None:
        self.width, self.palette, self._format = look.width, PALETTES[look.theme], file_format
        self.figure = Figure(dpi=2 * CSS_DPI, layout="constrained")
        self.axes = self.figure.subplots()
        self.set_height(max(0.6 * look.width, 320))
        self._families = {"sans-serif": None}
        self._notes: dict[str, None] = {}

    def set_height(self, pixels: float) -> None:
        self.figure.set_size_inches(self.width / CSS_DPI, pixels / CSS_DPI)

    def label(self, value: object, share: float = 0.5) -> str:
        """A user's text, on one line, cut to a share of the width, and in a font that has it."""
        text = "".join(c for c in str(value)[:1000] if c.isprintable() or c in JOINERS)
        room = int(share * self.width / LETTER)
        text = "".join(map(self._drawable, text))
        if cell_len(text) <= room:
            return text
        # Long names often differ only at their ends.
        start, end = set_cell_size(text, room - room // 3 - 1), set_cell_size(text[::-1], room // 3)
        return f"{start.rstrip()}…{end.rstrip()[::-1]}"

    def _drawable(self, character: str) -> str:
        # In SVG the viewer's fonts draw the text.
        if character.isascii() or self._format == "svg":
            return character
        if family := fonts.family_for(character):
            self._families[family] = None
            return character
        self.note(NO_FONT)
        return f"<{ord(character):X}>"

    def title(self, text: str) -> None:
        self.figure.suptitle(text, x=12 / self.width, ha="left", size=11, weight="bold")

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def legend(self, entries: list[tuple[Artist, str]], **placing: Any) -> None:
        # Given outright, or a label that starts with `_` would be left out.
        self.axes.legend([line for line, _ in entries], [text for _, text in entries], **placing)

    def save(self) -> bytes:
        if self._notes:
            lines = textwrap.fill(" ".join(self._notes), int((self.width - 24) / (0.87 * LETTER)))
            self.figure.supxlabel(
                lines, x=12 / self.width, ha="left", size=SMALL_SIZE, color=self.palette.muted
            )
        if len(self._families) > 1:
            for text in self.figure.findobj(Text):
                text.set_fontfamily(list(self._families))
        options: dict[str, Any] = {"metadata": {"Date": None}}
        if self._format == "png":
            options = {"pil_kwargs": {"compress_level": 3}}
        self.figure.savefig(picture := io.BytesIO(), format=self._format, **options)
        return picture.getvalue()


def render(look: Look, file_format: Format, draw: Callable[..., None], *data: object) -> bytes:
    with warnings.catch_warnings(action="ignore"), matplotlib.rc_context(_style(look)):
        draw(canvas := Canvas(look, file_format), *data)
        return canvas.save()


def _style(look: Look) -> Any:
    paper, ink, muted, rule, series = PALETTES[look.theme]
    return {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "gradfit",
        "font.sans-serif": [fonts.USUAL],
        "font.size": FONT_SIZE,
        "text.color": ink,
        "figure.facecolor": paper,
        "figure.constrained_layout.h_pad": 0.09,
        "figure.constrained_layout.w_pad": 0.12,
        "axes.facecolor": paper,
        "axes.edgecolor": rule,
        "axes.labelcolor": muted,
        "axes.prop_cycle": cycler(color=series),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.limits": (-4, 7),
        # Given, so that it is not worked out from every label at every pass.
        "axes.titley": 1,
        "grid.color": rule,
        "lines.linewidth": 1.8,
        "legend.fontsize": SMALL_SIZE,
        "legend.edgecolor": "none",
        "legend.framealpha": 0.85,
        **{f"{axis}tick.labelcolor": muted for axis in "xy"},
        **{f"{axis}tick.labelsize": SMALL_SIZE for axis in "xy"},
        **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    }

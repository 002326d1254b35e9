"""The figure that every plot is drawn on: its size, its colours, and safe handling of text."""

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
from service.plots.schemas import ImageFormat, PlotQuery

CSS_DPI = 96
FONT_SIZE = 9.5
SMALL_FONT_SIZE = 8.5
# Lengths are in CSS pixels.
MEAN_LETTER_WIDTH = 6.8
MEAN_SMALL_LETTER_WIDTH = 0.87 * MEAN_LETTER_WIDTH
MARGIN = 12
MIN_HEIGHT = 320
MAX_LABEL_LENGTH = 1000
# These characters are not printable, but Persian and Indic spelling needs them.
ZERO_WIDTH_JOINERS = "\u200c\u200d"
NO_FONT = "The server has no font for some letters: install Noto fonts, or ask for SVG."

# matplotlib would log a warning for each fallback font that has no bold face.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


class Palette(NamedTuple):
    """The colours of one theme."""

    background: str
    text: str
    muted: str
    grid: str
    series: list[str]


PALETTES = {
    "light": Palette(
        background="#ffffff",
        text="#1b2130",
        muted="#5d6679",
        grid="#e4e7ee",
        series=[
            "#3b5bdb",
            "#e8710a",
            "#0c9a74",
            "#c2389b",
            "#1a9fd0",
            "#9a7b00",
            "#d6333a",
            "#5d6679",
        ],
    ),
    "dark": Palette(
        background="#171b24",
        text="#e7eaf1",
        muted="#9aa3b5",
        grid="#2b3140",
        series=[
            "#8199ff",
            "#ffa14f",
            "#3fd0a4",
            "#f080cf",
            "#5cc8f0",
            "#dcc04a",
            "#ff7b80",
            "#9aa3b5",
        ],
    ),
}


class Canvas:
    """A matplotlib figure with one pair of axes, a title, and notes below it."""

    def __init__(self, query: PlotQuery, image_format: ImageFormat) -> None:
        self.width = query.width
        self.default_height = max(0.6 * query.width, MIN_HEIGHT)
        self.palette = PALETTES[query.theme]
        self.figure = Figure(dpi=2 * CSS_DPI, layout="constrained")
        self.axes = self.figure.subplots()
        self.set_height(self.default_height)
        self._format = image_format
        self._font_families = ["sans-serif"]
        self._notes: list[str] = []

    def set_height(self, pixels: float) -> None:
        self.figure.set_size_inches(self.width / CSS_DPI, pixels / CSS_DPI)

    def label(self, value: object, share: float = 0.5) -> str:
        """A user's text, made fit to draw: on one line, and cut to `share` of the plot's width."""
        text = "".join(map(self._drawable, str(value)[:MAX_LABEL_LENGTH]))
        room = int(share * self.width / MEAN_LETTER_WIDTH)
        if cell_len(text) <= room:
            return text
        # The cut is made in the middle, since long names often differ only at their ends.
        end_room = room // 3
        start = set_cell_size(text, room - end_room - 1).rstrip()
        reversed_end = set_cell_size(text[::-1], end_room).rstrip()
        return f"{start}…{reversed_end[::-1]}"

    def _drawable(self, character: str) -> str:
        """The character itself, nothing for a control, or its code point if no font has it."""
        if not character.isprintable() and character not in ZERO_WIDTH_JOINERS:
            return ""
        # In SVG the viewer's fonts draw the text.
        if character.isascii() or self._format == "svg":
            return character
        family = fonts.family_for(character)
        if not family:
            self.note(NO_FONT)
            return f"<{ord(character):X}>"
        if family not in self._font_families:
            self._font_families.append(family)
        return character

    def title(self, text: str) -> None:
        self.figure.suptitle(text, x=MARGIN / self.width, ha="left", size=11, weight="bold")

    def note(self, sentence: str) -> None:
        """Add a sentence below the plot, unless it is there already."""
        if sentence not in self._notes:
            self._notes.append(sentence)

    def legend(self, entries: list[tuple[Artist, str]], **placement: Any) -> None:
        # Labels are passed explicitly, or matplotlib would skip one that starts with `_`.
        artists = [artist for artist, _ in entries]
        labels = [label for _, label in entries]
        self.axes.legend(artists, labels, **placement)

    def save(self) -> bytes:
        """The finished image."""
        if self._notes:
            self._draw_notes()
        if len(self._font_families) > 1:
            for text in self.figure.findobj(Text):
                text.set_fontfamily(self._font_families)
        image = io.BytesIO()
        if self._format == "png":
            self.figure.savefig(image, format="png", pil_kwargs={"compress_level": 3})
        else:
            # Without a date, the same plot is always the same bytes.
            self.figure.savefig(image, format="svg", metadata={"Date": None})
        return image.getvalue()

    def _draw_notes(self) -> None:
        line_length = int((self.width - 2 * MARGIN) / MEAN_SMALL_LETTER_WIDTH)
        self.figure.supxlabel(
            textwrap.fill(" ".join(self._notes), line_length),
            x=MARGIN / self.width,
            ha="left",
            size=SMALL_FONT_SIZE,
            color=self.palette.muted,
        )


def render(
    query: PlotQuery, image_format: ImageFormat, draw: Callable[..., None], *data: object
) -> bytes:
    """The image that `draw(canvas, *data)` makes on a new canvas."""
    style = _style(PALETTES[query.theme])
    with warnings.catch_warnings(action="ignore"), matplotlib.rc_context(style):
        canvas = Canvas(query, image_format)
        draw(canvas, *data)
        return canvas.save()


def _style(palette: Palette) -> Any:
    """matplotlib's `rcParams` for a theme."""
    return {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "gradfit",
        "font.sans-serif": [fonts.DEFAULT_FAMILY],
        "font.size": FONT_SIZE,
        "text.color": palette.text,
        "figure.facecolor": palette.background,
        "figure.constrained_layout.h_pad": 0.09,
        "figure.constrained_layout.w_pad": 0.12,
        "axes.facecolor": palette.background,
        "axes.edgecolor": palette.grid,
        "axes.labelcolor": palette.muted,
        "axes.prop_cycle": cycler(color=palette.series),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.limits": (-4, 7),
        # Otherwise matplotlib measures every label to place the title, at each layout pass.
        "axes.titley": 1,
        "grid.color": palette.grid,
        "lines.linewidth": 1.8,
        "legend.fontsize": SMALL_FONT_SIZE,
        "legend.edgecolor": "none",
        "legend.framealpha": 0.85,
        "xtick.labelcolor": palette.muted,
        "xtick.labelsize": SMALL_FONT_SIZE,
        "xtick.major.size": 0,
        "xtick.minor.size": 0,
        "ytick.labelcolor": palette.muted,
        "ytick.labelsize": SMALL_FONT_SIZE,
        "ytick.major.size": 0,
        "ytick.minor.size": 0,
    }

"""Fonts for the scripts that matplotlib's own font lacks, from among those that are installed."""

from contextlib import suppress
from functools import cache, lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FaceFlags, FT2Font

USUAL = "DejaVu Sans"


@lru_cache(maxsize=20_000)
def family_for(character: str) -> str | None:
    if _usual().get_char_index(ord(character)):
        return USUAL
    having = (font for font in _installed() if font.get_char_index(ord(character)))
    return next(map(_register, having), None)


@cache
def _usual() -> FT2Font:
    return FT2Font(font_manager.findfont(USUAL))


@cache
def _installed() -> list[FT2Font]:
    """One face of each family, upright sans-serif ones first.

    Asked of the system, since matplotlib's stored list misses fonts that were installed later.
    """
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(RuntimeError, OSError):
            fonts.append(FT2Font(path))
    fonts.sort(key=lambda font: (bool(font.style_flags), "Sans" not in font.family_name))
    families: dict[str, FT2Font] = {}
    for font in fonts:
        # Neither bitmaps nor macOS's placeholder boxes are of use.
        if FaceFlags.SCALABLE in font.face_flags and "LastResort" not in font.postscript_name:
            families.setdefault(font.family_name, font)
    return list(families.values())


@cache
def _register(font: FT2Font) -> str:
    font_manager.fontManager.addfont(str(font.fname))
    return font.family_name

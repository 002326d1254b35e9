"""Installed fonts for the scripts that matplotlib's bundled font lacks."""

from contextlib import suppress
from functools import cache, lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FaceFlags, FT2Font

DEFAULT_FAMILY = "DejaVu Sans"


@lru_cache(maxsize=20_000)
def family_for(character: str) -> str | None:
    """The name of a font family that can draw `character`, or None if there is none."""
    if _default_font().get_char_index(ord(character)):
        return DEFAULT_FAMILY
    for font in _installed_fonts():
        if font.get_char_index(ord(character)):
            return _register(font)
    return None


@cache
def _default_font() -> FT2Font:
    return FT2Font(font_manager.findfont(DEFAULT_FAMILY))


@cache
def _installed_fonts() -> list[FT2Font]:
    """One face of each family, upright sans-serif ones first."""
    fonts = []
    # The system is searched afresh, since matplotlib's cached list misses newly installed fonts.
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(RuntimeError, OSError):
            fonts.append(FT2Font(path))
    fonts.sort(key=lambda font: (bool(font.style_flags), "Sans" not in font.family_name))
    families: dict[str, FT2Font] = {}
    for font in fonts:
        # Bitmap fonts cannot be scaled, and macOS's LastResort draws only placeholder boxes.
        if FaceFlags.SCALABLE in font.face_flags and "LastResort" not in font.postscript_name:
            families.setdefault(font.family_name, font)
    return list(families.values())


@cache
def _register(font: FT2Font) -> str:
    """Make a font known to matplotlib, and return its family's name."""
    font_manager.fontManager.addfont(str(font.fname))
    return font.family_name

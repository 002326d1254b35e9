"""From the bytes that were sent to plain UTF-8, by way of scratch files."""

import codecs
import gzip
import os
import re
import shutil
import zlib
from functools import partial
from pathlib import Path

import chardet
import numpy as np

from models.errors import GradfitWarning, InvalidInputError, UnsupportedFormatError
from service.ingest.cells import tidy
from service.ingest.table import Request, damaged

_CANDIDATES = (
    *("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "gb18030", "cp932", "cp949"),
)
# Beside a number or in brackets, these bytes are €, £ and ¥. Elsewhere they may be letters.
_LONE_SIGN = re.compile(
    rb"(?<![A-Za-z\x80-\xff])[\x80\xa3\xa5](?= *[-0-9)])|(?<=[0-9] )\x80(?![\x80-\xff])"
)
_READS_AS_LETTER = {
    b"\x80": ["cp1251"],
    b"\xa3": ["cp1250", "cp1251"],
    b"\xa5": ["cp1250", "cp1251"],
}
_BLOCK_BYTES = 1024**2
_TELLING_BYTES = 16 * 1024
# Tables shrink about tenfold and sparse ones a hundredfold; only filler nears gzip's 1,000.
_MOST_EXPANSION = 300
_ANY_EXPANSION_BYTES = 512 * 1024**2


def decompress(path: Path, request: Request) -> Path:
    cap = max(_ANY_EXPANSION_BYTES, _MOST_EXPANSION * path.stat().st_size)
    plain = request.scratch_file("decompressed")
    try:
        with gzip.open(path) as source, plain.open("wb") as target:
            while block := source.read(_BLOCK_BYTES):
                request.limits.check_size(target.tell() + len(block), cap)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged("gzip", error) from error
    return plain


def to_utf8(path: Path, request: Request) -> tuple[Path, str, list[GradfitWarning]]:
    """The file as UTF-8, its own encoding, and a warning if that was a guess."""
    request.limits.check_size(path.stat().st_size)
    encoding, warnings = request.options.encoding, []
    if not encoding:
        sample = _telling_bytes(path)
        unfit = {name for sign in _LONE_SIGN.findall(sample) for name in _READS_AS_LETTER[sign]}
        candidates = [name for name in _CANDIDATES if name not in unfit]
        detected = chardet.detect(sample, include_encodings=candidates, compat_names=False)
        if not (encoding := detected["encoding"]):
            raise UnsupportedFormatError(
                "unsupported_format",
                "The file is neither text nor a known kind of table. If it is text with control "
                "characters in it, pass its encoding, such as encoding=utf-8.",
            )
        encoding = "utf-8" if encoding == "ascii" else encoding
        if not encoding.startswith("utf") and not sample.isascii():
            # A few rows tell legacy encodings apart less surely than the training file did.
            earlier = request.trained.encoding if request.trained else None
            encoding = encoding if not earlier or earlier.startswith("utf") else earlier
            warnings.append(_guessed(encoding, sample))
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    if encoding == "utf-8":
        return path, encoding, warnings
    recoded = request.scratch_file("utf-8")
    try:
        with (
            path.open(encoding=encoding, newline="") as source,
            recoded.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except UnicodeError as error:
        raise wrong_encoding(encoding) from error
    return recoded, encoding, warnings


def wrong_encoding(encoding: str) -> InvalidInputError:
    return InvalidInputError(
        "wrong_encoding",
        f"Part of the file is not {encoding} text. Pass its encoding, such as encoding=cp1252, "
        "or save it as UTF-8.",
    )


def _telling_bytes(path: Path) -> bytes:
    """The part of the file to show chardet: ASCII says nothing, and may go on for gigabytes."""
    with path.open("rb") as file:
        for block in iter(partial(file.read, 256 * 1024), b""):
            if not block.isascii():
                first = int(np.argmax(np.frombuffer(block, np.uint8) > 127))
                file.seek(first - first % _TELLING_BYTES - len(block), os.SEEK_CUR)
                return file.read(5 * _TELLING_BYTES)
        file.seek(0)
        return file.read(4096)


def _guessed(encoding: str, sample: bytes) -> GradfitWarning:
    words = re.search(r".{0,20}[^\x00-\x7f].{0,40}", sample.decode(encoding, "replace"))
    return GradfitWarning(
        code="guessed_encoding",
        message=f"The file was read as {encoding}, which gives {tidy(words[0]) if words else ''!r}."
        " If that looks wrong, pass encoding, such as encoding=big5.",
    )

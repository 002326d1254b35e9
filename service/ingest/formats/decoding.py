"""Decompresses a file and converts its text to UTF-8, by way of scratch files."""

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
from service.ingest.formats.base import ReadRequest, damaged
from service.ingest.values.cells import clean

_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "gb18030", "cp932", "cp949"),
)
# Beside a number or in brackets, these bytes are €, £ and ¥. Elsewhere they may be letters.
_CURRENCY_SIGN = re.compile(
    rb"(?<![A-Za-z\x80-\xff])[\x80\xa3\xa5](?= *[-0-9)])|(?<=[0-9] )\x80(?![\x80-\xff])"
)
_ENCODINGS_WITHOUT_SIGN = {
    b"\x80": ["cp1251"],
    b"\xa3": ["cp1250", "cp1251"],
    b"\xa5": ["cp1250", "cp1251"],
}
_BLOCK_BYTES = 1024**2
_SAMPLE_BLOCK_BYTES = 16 * 1024
# Tables shrink about tenfold, and sparse ones a hundredfold. Only a gzip bomb nears 1,000.
_MAX_EXPANSION = 300
# Up to this size, any ratio is allowed.
_ANY_EXPANSION_BYTES = 512 * 1024**2


def decompress(path: Path, request: ReadRequest) -> Path:
    """Unpack a gzip file into a scratch file."""
    cap = max(_ANY_EXPANSION_BYTES, _MAX_EXPANSION * path.stat().st_size)
    plain = request.scratch_file("decompressed")
    try:
        with gzip.open(path) as source, plain.open("wb") as target:
            while block := source.read(_BLOCK_BYTES):
                request.limits.check_size(target.tell() + len(block), cap)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged("gzip", error) from error
    return plain


def to_utf8(path: Path, request: ReadRequest) -> tuple[Path, str, list[GradfitWarning]]:
    """The file as UTF-8, its original encoding, and a warning if that was a guess."""
    request.limits.check_size(path.stat().st_size)
    encoding = request.options.encoding
    warnings: list[GradfitWarning] = []
    if not encoding:
        encoding, warnings = _detect_encoding(path, request)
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


def _detect_encoding(path: Path, request: ReadRequest) -> tuple[str, list[GradfitWarning]]:
    sample = _encoding_sample(path)
    ruled_out = {
        name for sign in _CURRENCY_SIGN.findall(sample) for name in _ENCODINGS_WITHOUT_SIGN[sign]
    }
    candidates = [name for name in _CANDIDATE_ENCODINGS if name not in ruled_out]
    detected = chardet.detect(sample, include_encodings=candidates, compat_names=False)
    encoding = detected["encoding"]
    if not encoding:
        raise UnsupportedFormatError(
            "unsupported_format",
            "The file is neither text nor a known kind of table. If it is text with control "
            "characters in it, pass its encoding, such as encoding=utf-8.",
        )
    if encoding == "ascii":
        encoding = "utf-8"
    if encoding.startswith("utf") or sample.isascii():
        return encoding, []
    # A few rows tell legacy encodings apart less surely than the training file did.
    trained = request.trained.encoding if request.trained else None
    if trained and not trained.startswith("utf"):
        encoding = trained
    return encoding, [_guessed_encoding_warning(encoding, sample)]


def _encoding_sample(path: Path) -> bytes:
    """The bytes around the first that is not ASCII, which may come after gigabytes that are."""
    with path.open("rb") as file:
        for block in iter(partial(file.read, 256 * 1024), b""):
            if not block.isascii():
                first = int(np.argmax(np.frombuffer(block, np.uint8) > 127))
                start_in_block = first - first % _SAMPLE_BLOCK_BYTES
                file.seek(start_in_block - len(block), os.SEEK_CUR)
                return file.read(5 * _SAMPLE_BLOCK_BYTES)
        file.seek(0)
        return file.read(4096)


def _guessed_encoding_warning(encoding: str, sample: bytes) -> GradfitWarning:
    match = re.search(r".{0,20}[^\x00-\x7f].{0,40}", sample.decode(encoding, "replace"))
    example = clean(match[0]) if match else ""
    return GradfitWarning(
        code="guessed_encoding",
        message=f"The file was read as {encoding}, which gives {example!r}. If that looks wrong, "
        "pass encoding, such as encoding=big5.",
    )

"""The positive class: the one of two that a classifier's metrics and thresholds refer to."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from models.data.schema import Column, Label, label_text
from models.errors import InvalidInputError, conflict, quote_names

# These mark the positive class, whatever the other one is called.
CLEAR_YES_WORDS = {"true", "yes", "positive"}
# These do so only beside one of `NO_WORDS`. Beside 2 or X, a 1 or a Y is only a code.
YES_WORDS = {
    *("1", "+1", "+", "t", "y", "j", "pos", "on", "present"),
    *("ja", "oui", "si", "sí", "sì", "sim", "da", "tak", "ano", "igen", "evet", "kyllä", "ya"),
    *("wahr", "waar", "vrai", "vero", "verdadero", "verdadeiro"),
    *("positiv", "positif", "positivo", "positief"),
    *("да", "так", "ναι", "כן", "نعم", "是", "はい", "예"),
}
NO_WORDS = {
    *("0", "-1", "-", "f", "n", "neg", "off", "absent", "false", "no", "negative"),
    *("nein", "nee", "nej", "nei", "non", "não", "nao", "ne", "nu", "nie", "nem", "ei"),
    *("hayır", "tidak", "falsch", "onwaar", "faux", "falso"),
    *("negativ", "négatif", "negatif", "negativo", "negatief"),
    *("нет", "ні", "όχι", "לא", "لا", "否", "いいえ", "아니요"),
}
# A hyphen separates words only after a letter, so that `-1` keeps its sign.
_WORD_SEPARATOR = re.compile(r"[\s_.]+|(?<=[^\W\d])-(?=\w)")


def default_positive_class(counts: Mapping[Label, int], column: Column) -> Label:
    """Of two classes with these numbers of rows: the one that means yes, or else the rarer."""
    first, second = sorted(counts)
    if column.notation.booleans:
        return column.notation.booleans[True]
    if _means_yes(second, other=first):
        return second
    if _means_yes(first, other=second):
        return first
    return first if counts[first] < counts[second] else second


def _means_yes(label: Label, other: Label) -> bool:
    # Words that both have are passed over, as in `tested_positive` and `tested_negative`.
    words = _words(label) - _words(other)
    other_words = _words(other) - _words(label)
    if len(words) != 1 or not other_words:
        return False
    if words <= CLEAR_YES_WORDS:
        return True
    return words <= YES_WORDS and other_words <= NO_WORDS


def _words(label: Label) -> set[str]:
    return set(_WORD_SEPARATOR.split(label_text(label).lower())) - {""}


def find_positive_class(asked: Label, classes: Sequence[Label]) -> Label:
    """The class that a job's `positive_class` names. A form or a flag may give 1 as `"1"`."""
    if len(classes) != 2:
        raise not_binary()
    text = label_text(asked)
    matches = [label for label in classes if label_text(label) == text]
    if not matches:
        matches = [label for label in classes if _is_spelling_of(text, label)]
    if len(matches) != 1:
        names = quote_names([label_text(label) for label in classes])
        detail = f"positive_class is {quote_names([text])}, but the classes are {names}."
        raise InvalidInputError("unknown_class", detail)
    return matches[0]


def _is_spelling_of(text: str, label: Label) -> bool:
    if not isinstance(label, str):
        with suppress(ValueError):
            return float(text) == label
    return text.casefold() == label_text(label).casefold()


def not_binary() -> InvalidInputError:
    """The error for a `positive_class` where the target does not have two classes."""
    return conflict("positive_class is for a classification of two classes. Leave it out.")

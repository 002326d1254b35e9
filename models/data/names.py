"""What a column's name suggests about its values. The words are English, with a few others."""

import re

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

KEY_WORDS = {"id", "uuid", "guid", "uid", "key", "pk", "ref", "rowid", "userid", "customerid"}
# Things that are observed more than once, when a column is named for nothing else.
_ENTITY_WORDS = {"customer", "client", "user", "patient", "subject", "participant", "account"}
_ENTITY_WORDS |= {"person", "student", "employee", "household", "device", "session", "speaker"}
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "dateofbirth", "born", "dob", "bday"}
_BIRTH_WORDS |= {"geburtsdatum", "geburtstag", "naissance", "nacimiento", "built", "founded"}
_SIGNED_WORDS = {"temp", "temperature", "temperatur", "celsius", "fahrenheit", "dewpoint"}
_SIGNED_WORDS |= {"latitude", "longitude", "profit", "margin", "balance", "growth", "change"}
_SIGNED_WORDS |= {"delta", "diff", "difference", "anomaly", "residual"}


def name_words(name: str) -> list[str]:
    """The words of `customerID` or `customer_id`, in lower case. There is always at least one."""
    return [word.lower() for word in _WORD_BREAK.split(name) if word] or [""]


def names_an_entity(name: str) -> bool:
    """Whether the column says whom or what each row is about, as `customer_id` does."""
    words = name_words(name)
    if words[-1] in KEY_WORDS or words[0] == "id":
        return True
    return "".join(words).removesuffix("id") in _ENTITY_WORDS


def names_a_birth_date(name: str) -> bool:
    """Whether a date says how old something is, and not when its row was recorded."""
    return not _BIRTH_WORDS.isdisjoint(name_words(name))


def names_a_signed_quantity(name: str) -> bool:
    """Whether the quantity can be negative, even if no row shows that, as a temperature can."""
    return not _SIGNED_WORDS.isdisjoint(name_words(name))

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
_MONEY_WORDS = {"price", "prices", "cost", "fee", "fare", "rent", "amount", "income", "salary"}
_MONEY_WORDS |= {"wage", "gain", "loss", "revenue", "sales", "spend", "charge", "charges", "paid"}
_MONEY_WORDS |= {"payment", "budget", "limit", "preis", "prix", "precio", "usd", "eur", "gbp"}

_CODE_WORDS = {"id", "uid", "key", "code", "cd", "sku", "upc", "ean", "gtin", "isbn", "mcc"}
_CODE_WORDS |= {"zip", "postal", "plz", "postleitzahl", "cep", "zcta", "fips", "naics", "sic"}
# A whole number in a column of this name can only say which one it is.
_CODED_THINGS = {"store", "shop", "dept", "department", "region", "district", "county", "product"}
_CODED_THINGS |= {"customer", "client", "patient", "subject", "participant", "station", "vendor"}
# These are codes only beside "id" or "number": `school` alone may be years, and `room` a size.
_NUMBERED_THINGS = {"item", "part", "article", "branch", "site", "school", "hospital", "room"}
_NUMBERED_THINGS |= {"flight", "route", "machine", "sensor", "supplier", "seller", "movie", "team"}
_NUMBERED_THINGS |= {"category", "brand", "city", "state", "country", "location", "group", "order"}
_NUMBERED_THINGS |= _CODED_THINGS | _ENTITY_WORDS
_NUMBER_WORDS = {"no", "nr", "nbr", "number"}
# With one of these, a name is that of a measure, as in `lines_of_code`, or has an order: `week_id`.
_MEASURE_WORDS = {"of", "per", "by", "in", "since", "n", "num", "count", "cnt", "total", "sum"}
_MEASURE_WORDS |= {"avg", "mean", "median", "min", "max", "lines", "size", "length", "distinct"}
_MEASURE_WORDS |= {"unique", "age", "date", "time", "day", "week", "month", "year", "period"}


def name_words(name: str) -> list[str]:
    """The words of `customerID` or `customer_id`, in lower case. There is always at least one."""
    return [word.lower() for word in _WORD_BREAK.split(name) if word] or [""]


def names_an_entity(name: str) -> bool:
    """Whether the column says whom or what each row is about, as `customer_id` does."""
    words = name_words(name)
    if words[-1] in KEY_WORDS or words[0] == "id":
        return True
    return "".join(words).removesuffix("id") in _ENTITY_WORDS


def names_a_code(name: str) -> bool:
    """Whether whole numbers in the column are labels, as those of `store_id` or `postcode` are."""
    # Digits only number a name's variants, as in `zip5`.
    words = name_words(re.sub(r"[0-9]+", " ", name))
    if not _MEASURE_WORDS.isdisjoint(words):
        return False
    first, last = words[0], words[-1]
    if last in _CODE_WORDS or first == "id":
        return True
    if last.endswith("code") and not last.endswith("ofcode"):
        return True
    if last in _NUMBER_WORDS or last == "prefix":
        return len(words) > 1 and words[-2] in _NUMBERED_THINGS | _CODE_WORDS
    if last.endswith("id") and last.removesuffix("id") in _NUMBERED_THINGS:
        return True
    return len(words) == 1 and first in _CODED_THINGS


def names_an_amount_of_money(name: str) -> bool:
    """Whether the column holds prices or the like, among which 999 is an ordinary value."""
    return not _MONEY_WORDS.isdisjoint(name_words(name))


def names_a_birth_date(name: str) -> bool:
    """Whether a date says how old something is, and not when its row was recorded."""
    return not _BIRTH_WORDS.isdisjoint(name_words(name))


def names_a_signed_quantity(name: str) -> bool:
    """Whether the quantity can be negative, even if no row shows that, as a temperature can."""
    return not _SIGNED_WORDS.isdisjoint(name_words(name))

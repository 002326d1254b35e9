"""A form of a model's inputs, the request that it stands for, and that request as a command."""

import json
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from models.columns import Column, ColumnProfile
from models.encoder import Encoder
from service.dashboard.rendering import Form

FEW_CHOICES, MOST_CHOICES, CHOICES_A_FORM = 5, 200, 20_000
# Linux refuses a longer argument.
LONGEST_ARGUMENT = 128 * 1024 - 1


class Field(NamedTuple):
    key: str
    column: Column
    value: str
    choices: dict[str, str]
    """Each level's label by its JSON, since a form would change its line ends and lose its type."""

    def read(self) -> object:
        """What cannot be read here is passed on as text, for the model to read or refuse."""
        if self.choices or self.column.type == "number":
            with suppress(orjson.JSONDecodeError):
                return orjson.loads(self.value)
        return self.value or None


def make_fields(encoder: Encoder, profiles: list[ColumnProfile], form: Form | None) -> list[Field]:
    """Holding what was sent, or else a typical row."""
    levels = {f.column: f.code_of for f in encoder.categories if f.part is None}
    most = min(MOST_CHOICES, max(CHOICES_A_FORM // (len(levels) + 1), FEW_CHOICES))
    typical, fields = encoder.typical_row(), []
    # Medians and commonest levels look more like a real row than the model's own example does.
    for profile in profiles:
        if profile.quartiles:
            typical[profile.name] = profile.quartiles[1]
        elif profile.top and profile.top[0].value in levels.get(profile.name, ()):
            typical[profile.name] = profile.top[0].value
    for index, column in enumerate(encoder.inputs):
        own, usual = levels.get(column.name, {}), typical[column.name]
        listed = own if len(own) <= most else {}
        choices = {json.dumps(level): _label(level, column) for level in listed}
        if form is not None:
            value = form.get(f"c{index}", "")
        elif choices:
            value = json.dumps(usual)
        else:
            value = f"{usual:.12g}" if isinstance(usual, float) else str(usual or "")
        fields.append(Field(f"c{index}", column, value, choices))
    return fields


def _label(level: object, column: Column) -> str:
    if isinstance(level, bool):
        return (column.notation.booleans or ("false", "true"))[level]
    return "(missing)" if level is None else str(level)


def as_json(body: dict[str, Any]) -> str:
    """With nothing in it that a terminal would act on or hide."""
    text = json.dumps(body, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def curl_command(origin: str, body: str, needs_key: bool) -> str:
    parts = [f"curl -s {shlex.quote(f'{origin}/predict')}"]
    if needs_key:
        parts.append('-H "Authorization: Bearer $GRADFIT_API_KEY"')
    parts.append("-H 'Content-Type: application/json'")
    is_short = len(body.encode()) <= LONGEST_ARGUMENT
    parts.append(f"-d {shlex.quote(body)}" if is_short else f"-d @- <<'JSON'\n{body}\nJSON")
    return " \\\n  ".join(parts)

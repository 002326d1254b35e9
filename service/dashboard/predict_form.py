"""The form in which a model can be tried, and the `curl` command that makes the same request."""

import json
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from models.data.schema import Column, ColumnProfile
from models.features.preprocessor import Preprocessor
from service.dashboard.rendering import FormValues

# A category is offered as a drop-down list if its levels fit in its share of the form's choices.
MAX_CHOICES_PER_FORM = 20_000
MIN_CHOICES_PER_FIELD = 5
MAX_CHOICES_PER_FIELD = 200
# Linux refuses to start a command that has a longer argument.
MAX_ARGUMENT_BYTES = 128 * 1024 - 1


class InputField(NamedTuple):
    """The form's field for one of a model's input columns."""

    key: str
    column: Column
    value: str
    choices: dict[str, str]
    """The options of a drop-down list, as each level's JSON and its label. A level is sent as JSON
    because a form would lose its type and rewrite its line breaks."""

    def parse(self) -> object:
        """The value for a request. Anything but JSON stays text, for the model to judge."""
        if self.choices or self.column.type == "number":
            with suppress(orjson.JSONDecodeError):
                return orjson.loads(self.value)
        return self.value or None


def make_fields(
    preprocessor: Preprocessor, profiles: list[ColumnProfile], form: FormValues | None
) -> list[InputField]:
    """A field for each input, holding the value submitted in `form` or else a typical one."""
    levels = preprocessor.known_levels
    share = MAX_CHOICES_PER_FORM // (len(levels) + 1)
    max_choices = min(max(share, MIN_CHOICES_PER_FIELD), MAX_CHOICES_PER_FIELD)
    typical = preprocessor.example_row() | _typical_values(profiles, levels)
    fields = []
    for index, column in enumerate(preprocessor.inputs):
        key = f"c{index}"
        column_levels = levels.get(column.name, {})
        choices = {}
        if len(column_levels) <= max_choices:
            choices = {json.dumps(level): _label(level, column) for level in column_levels}
        if form is not None:
            value = form.get(key, "")
        elif choices:
            value = json.dumps(typical[column.name])
        else:
            value = _as_text(typical[column.name])
        fields.append(InputField(key, column, value, choices))
    return fields


def _typical_values(
    profiles: list[ColumnProfile], levels: Mapping[str, Collection[object]]
) -> dict[str, Any]:
    """Medians and commonest levels, which look more like a real row than the model's example."""
    values: dict[str, Any] = {}
    for profile in profiles:
        if profile.quartiles:
            values[profile.name] = profile.quartiles[1]
        elif profile.top and profile.top[0].value in levels.get(profile.name, ()):
            values[profile.name] = profile.top[0].value
    return values


def _as_text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value or "")


def _label(level: object, column: Column) -> str:
    if isinstance(level, bool):
        false, true = column.notation.booleans or ("false", "true")
        return true if level else false
    return "(missing)" if level is None else str(level)


def as_json(body: dict[str, Any]) -> str:
    """JSON that is safe to paste into a terminal: every unprintable character is escaped."""
    return "".join(map(_escape_unprintable, json.dumps(body, ensure_ascii=False)))


def _escape_unprintable(character: str) -> str:
    return character if character.isprintable() else json.dumps(character).strip('"')


def curl_command(origin: str, body: str, needs_key: bool) -> str:
    """A shell command that posts `body` to `/predict`."""
    url = f"{origin}/predict"
    lines = [f"curl -s {shlex.quote(url)}"]
    if needs_key:
        lines.append('-H "Authorization: Bearer $GRADFIT_API_KEY"')
    lines.append("-H 'Content-Type: application/json'")
    if len(body.encode()) <= MAX_ARGUMENT_BYTES:
        lines.append(f"-d {shlex.quote(body)}")
    else:
        lines.append(f"-d @- <<'JSON'\n{body}\nJSON")
    return " \\\n  ".join(lines)

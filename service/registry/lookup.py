"""Finding a model by its reference."""

import re

import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from service.db.ids import is_id
from service.db.tables import Alias, Model
from service.errors import not_found
from service.registry.names import NAME

_REFERENCE = re.compile(rf"(?P<name>{NAME})(?::(?P<version>[0-9]{{1,15}})|@(?P<alias>{NAME}))?")


def matching(reference: str) -> sa.Select[Model]:
    """The models that a reference could mean, newest first."""
    if is_id(reference):
        return sa.select(Model).where(Model.id == reference)
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise not_found("model", reference)
    select = sa.select(Model).where(Model.name == parts["name"]).order_by(Model.version.desc())
    if parts["alias"]:
        return select.join(Alias).where(Alias.alias == parts["alias"])
    return select.where(Model.version == int(parts["version"])) if parts["version"] else select


def find_model(session: Session, reference: str, *, with_card: bool = False) -> Model:
    select = matching(reference).limit(1)
    model = session.scalar(select.options(undefer(Model.card)) if with_card else select)
    if model is None:
        raise not_found("model", reference)
    return model

"""The look-up of a model by reference: an id, `name`, `name:version` or `name@alias`."""

import re

import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from service.db.ids import is_id
from service.db.tables import Alias, Model
from service.errors import not_found
from service.registry.names import NAME

_REFERENCE = re.compile(rf"(?P<name>{NAME})(?::(?P<version>[0-9]{{1,15}})|@(?P<alias>{NAME}))?")


def matching(reference: str) -> sa.Select[Model]:
    """A query for the models that a reference could mean, newest first."""
    if is_id(reference):
        return sa.select(Model).where(Model.id == reference)
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise not_found("model", reference)
    select = sa.select(Model).where(Model.name == parts["name"]).order_by(Model.version.desc())
    if parts["alias"]:
        return select.join(Alias).where(Alias.alias == parts["alias"])
    if parts["version"]:
        return select.where(Model.version == int(parts["version"]))
    return select


def find_model(session: Session, reference: str, *, with_card: bool = False) -> Model:
    """The model that a reference means. Its card is large, and is loaded only if asked for."""
    select = matching(reference).limit(1)
    if with_card:
        select = select.options(undefer(Model.card))
    model = session.scalar(select)
    if model is None:
        raise not_found("model", reference)
    return model

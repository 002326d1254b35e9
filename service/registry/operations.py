import re

import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from service import garbage
from service.changes import announce
from service.errors import ConflictError, not_found
from service.ids import is_id
from service.pages import Page, paginate
from service.registry import files
from service.registry.names import NAME
from service.registry.schemas import ModelQuery, ModelRead, ModelSummary
from service.registry.tables import Model

_REFERENCE = re.compile(rf"(?P<name>{NAME})(?::(?P<version>[0-9]{{1,15}}))?")


def _matching(reference: str) -> sa.Select[Model]:
    """The models that a reference could mean, newest first."""
    if is_id(reference):
        return sa.select(Model).where(Model.id == reference)
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise not_found("model", reference)
    select = sa.select(Model).where(Model.name == parts["name"]).order_by(Model.version.desc())
    return select.where(Model.version == int(parts["version"])) if parts["version"] else select


def find_model(session: Session, reference: str, *, with_card: bool = False) -> Model:
    select = _matching(reference).limit(1)
    model = session.scalar(select.options(undefer(Model.card)) if with_card else select)
    if model is None:
        raise not_found("model", reference)
    return model


def read_model(session: Session, reference: str) -> ModelRead:
    model = find_model(session, reference, with_card=True)
    return ModelRead(**dict(ModelSummary.model_validate(model)), **model.card)


def list_models(session: Session, query: ModelQuery) -> Page[ModelSummary]:
    select = sa.select(Model).filter_by(**query.model_dump(include={"name"}, exclude_none=True))
    return paginate(session, select, Model.id, query, ModelSummary.model_validate)


def delete_model(session: Session, reference: str) -> None:
    match session.scalars(_matching(reference).limit(2)).all():
        case []:
            raise not_found("model", reference)
        case [model]:
            session.execute(sa.delete(Model).where(Model.id == model.id))
            garbage.discard(session, files.folder_key(model.id))
            announce(session)
        case [newest, _]:
            raise ConflictError(
                "ambiguous_model",
                f"{newest.name} has several versions. Name the one to delete, such as "
                f"{newest.name}:{newest.version}.",
            )

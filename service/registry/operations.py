from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.orm import Session, selectinload

from service.db.engine import upsert
from service.db.notifications import notify
from service.db.pagination import Page, paginate
from service.db.tables import Alias, Model
from service.errors import ConflictError, not_found
from service.registry import files
from service.registry.lookup import find_model, matching
from service.registry.schemas import ModelQuery, ModelRead, ModelSummary
from service.storage import garbage


def read_model(session: Session, reference: str) -> ModelRead:
    model = find_model(session, reference, with_card=True)
    example = {"model": model.id, "rows": [model.card["typical_row"]]}
    return ModelRead(**dict(ModelSummary.model_validate(model)), **model.card, example=example)


def versions_of(session: Session, name: str) -> Sequence[int]:
    return session.scalars(
        sa.select(Model.version).filter_by(name=name).order_by(Model.version)
    ).all()


def list_models(session: Session, query: ModelQuery) -> Page[ModelSummary]:
    select = sa.select(Model).filter_by(**query.model_dump(include={"name"}, exclude_none=True))
    return paginate(
        session,
        select.options(selectinload(Model.aliases)),
        Model.id,
        query,
        ModelSummary.model_validate,
    )


def delete_model(session: Session, reference: str) -> None:
    match session.scalars(matching(reference).limit(2)).all():
        case []:
            raise not_found("model", reference)
        case [model]:
            with _aliases_in_step(
                f"An alias points to {model.name}:{model.version}. Move or delete it first."
            ):
                session.execute(sa.delete(Model).where(Model.id == model.id))
            garbage.discard(session, files.folder_key(model.id))
            notify(session)
        case [newest, _]:
            raise ConflictError(
                "ambiguous_model",
                f"{newest.name} has several versions. Name the one to delete, such as "
                f"{newest.name}:{newest.version}.",
            )


def set_alias(session: Session, name: str, alias: str, version: int) -> ModelSummary:
    """One statement, so that the alias points somewhere at every moment."""
    model = find_model(session, f"{name}:{version}")
    insert = upsert(session, Alias).values(name=name, alias=alias, model_id=model.id)
    with _aliases_in_step(f"{name}:{version} has just been deleted."):
        session.execute(
            insert.on_conflict_do_update(
                index_elements=["name", "alias"], set_={"model_id": model.id}
            )
        )
    notify(session)
    return ModelSummary.model_validate(model)


def delete_alias(session: Session, name: str, alias: str) -> None:
    if not session.scalar(
        sa.delete(Alias).filter_by(name=name, alias=alias).returning(Alias.alias)
    ):
        raise not_found("model", f"{name}@{alias}")
    notify(session)


@contextmanager
def _aliases_in_step(detail: str) -> Iterator[None]:
    """The foreign key settles any race between setting an alias and deleting its model."""
    try:
        yield
    except sa.exc.IntegrityError:
        raise ConflictError("alias_conflict", detail) from None

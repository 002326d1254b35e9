"""Operations on registered models and their aliases."""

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
    """The version numbers that exist under a name, oldest first."""
    select = sa.select(Model.version).filter_by(name=name).order_by(Model.version)
    return session.scalars(select).all()


def list_models(session: Session, query: ModelQuery) -> Page[ModelSummary]:
    select = sa.select(Model).options(selectinload(Model.aliases))
    if query.name is not None:
        select = select.where(Model.name == query.name)
    return paginate(session, select, Model.id, query, ModelSummary.model_validate)


def delete_model(session: Session, reference: str) -> None:
    """Delete one version. A bare name is accepted only if it has no other version."""
    match session.scalars(matching(reference).limit(2)).all():
        case []:
            raise not_found("model", reference)
        case [model]:
            detail = f"An alias points to {model.name}:{model.version}. Move or delete it first."
            with _refusing_alias_conflicts(detail):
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
    """Create or move an alias. It takes one upsert, so the alias is never missing meanwhile."""
    model = find_model(session, f"{name}:{version}")
    insert = upsert(session, Alias).values(name=name, alias=alias, model_id=model.id)
    with _refusing_alias_conflicts(f"{name}:{version} has just been deleted."):
        session.execute(
            insert.on_conflict_do_update(
                index_elements=["name", "alias"], set_={"model_id": model.id}
            )
        )
    notify(session)
    return ModelSummary.model_validate(model)


def delete_alias(session: Session, name: str, alias: str) -> None:
    deletion = sa.delete(Alias).filter_by(name=name, alias=alias).returning(Alias.alias)
    if not session.scalar(deletion):
        raise not_found("model", f"{name}@{alias}")
    notify(session)


@contextmanager
def _refusing_alias_conflicts(detail: str) -> Iterator[None]:
    """Report a violation of the aliases' foreign key as a conflict.

    That key, rather than a check beforehand, decides a race between setting an alias and deleting
    its model.
    """
    try:
        yield
    except sa.exc.IntegrityError:
        raise ConflictError("alias_conflict", detail) from None

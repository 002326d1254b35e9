"""The look-up of a dataset by reference: an id or a name."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from service.db.ids import is_id
from service.db.tables import Dataset
from service.errors import not_found


def find_dataset(session: Session, reference: str) -> Dataset:
    """The dataset with this id, or else the newest one with this name."""
    dataset = session.get(Dataset, reference) if is_id(reference) else None
    # Postgres raises an error for a NUL in a query, and no name has one.
    if dataset is None and "\0" not in reference:
        named = sa.select(Dataset).where(Dataset.name == reference)
        dataset = session.scalar(named.order_by(Dataset.id.desc()).limit(1))
    if dataset is None:
        raise not_found("dataset", reference)
    return dataset

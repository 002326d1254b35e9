"""Adding a model to the registry."""

from typing import Any

from sqlalchemy.orm import Session

from models.equations import Equation
from models.predictor import Manifest
from models.target import Label
from models.train import Trained
from service.datasets.schemas import DatasetRead, DatasetSummary
from service.db.engine import upsert
from service.db.notifications import notify
from service.db.tables import Job, Model, VersionCounter
from service.registry.schemas import Card, ClassEquation, Importance, Lineage


def describe_model(manifest: Manifest) -> dict[str, Any]:
    """The fields of a card that follow from the model's own files."""
    return {
        "inputs": manifest.encoder.inputs,
        "classes": manifest.target.classes,
        "config": manifest.spec,
        "typical_row": manifest.encoder.typical_row(),
    }


def make_card(job: Job, dataset: DatasetRead, trained: Trained) -> Card:
    manifest = trained.predictor.manifest
    shares = zip(manifest.encoder.inputs, trained.importance, strict=True)
    importance = [Importance(feature=column.name, value=share) for column, share in shares]
    return Card(
        lineage=Lineage(job_id=job.id, dataset=DatasetSummary(**dict(dataset))),
        metrics=trained.metrics,
        comparison=trained.comparison,
        importance=sorted(importance, key=lambda entry: -entry.value),
        warnings=[*trained.warnings, *job.warnings],
        parsing=dataset.parsing,
        **describe_model(manifest),
        **_weights(trained.equations, manifest.target.classes or []),
    )


def add_model(
    session: Session, model_id: str, name: str, card: Card, job: Job | None = None
) -> None:
    """Make it the newest version of `name`. An imported model has no job here."""
    model = Model(
        id=model_id,
        name=name,
        version=_next_version(session, name),
        job_id=job and job.id,
        dataset_id=job and job.dataset_id,
        type=card.config.model.type,
        task=card.config.task,
        target=card.config.target,
        card=card.model_dump(mode="json"),
    )
    session.add(model)
    notify(session)


def _next_version(session: Session, name: str) -> int:
    insert = upsert(session, VersionCounter).values(name=name, last_version=1)
    count = insert.on_conflict_do_update(
        index_elements=[VersionCounter.name], set_={"last_version": VersionCounter.last_version + 1}
    )
    return session.scalars(count.returning(VersionCounter.last_version)).one()


def _weights(equations: list[Equation], classes: list[Label]) -> dict[str, Any]:
    match equations:
        case []:
            return {}
        case [only]:
            return {
                "intercept": only.intercept.value,
                "intercept_details": only.intercept if only.intercept.standard_error else None,
                "coefficients": only.coefficients,
            }
    by_class = [
        ClassEquation(label=label, intercept=e.intercept.value, coefficients=e.coefficients)
        for label, e in zip(classes, equations, strict=True)
    ]
    return {"equations": by_class}

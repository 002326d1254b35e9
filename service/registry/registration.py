"""The registration of a new model: its card, and its version number."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy.orm import Session

from models.data.target import Target
from models.evaluation.equations import Equation
from models.pipeline.train import TrainedModel
from models.predictor import Manifest
from service.datasets.schemas import DatasetRead, DatasetSummary
from service.db.engine import upsert
from service.db.notifications import notify
from service.db.tables import Job, Model, VersionCounter
from service.registry.schemas import Card, ClassEquation, Importance, Lineage


def describe_model(manifest: Manifest) -> dict[str, Any]:
    """The fields of a card that follow from the model's own files."""
    return {
        "inputs": manifest.preprocessor.inputs,
        "classes": manifest.target.classes,
        "positive_class": manifest.target.positive_class,
        "config": manifest.spec,
        "typical_row": manifest.preprocessor.example_row(),
    }


def make_card(job: Job, dataset: DatasetRead, trained: TrainedModel) -> Card:
    """The card of a model that `job` has just trained."""
    manifest = trained.predictor.manifest
    importance = [
        Importance(feature=name, value=share) for name, share in trained.importance.items()
    ]
    return Card(
        lineage=Lineage(job_id=job.id, dataset=DatasetSummary(**dict(dataset))),
        metrics=trained.metrics,
        validated_by=trained.validated_by,
        validation_summary=trained.validation_summary,
        comparison=trained.comparison,
        importance=sorted(importance, key=lambda entry: entry.value, reverse=True),
        warnings=[*trained.warnings, *job.warnings],
        parsing=dataset.parsing,
        **describe_model(manifest),
        **_equation_fields(trained.equations, manifest.target),
    )


def add_model(
    session: Session, model_id: str, name: str, card: Card, job: Job | None = None
) -> None:
    """Register a model as the newest version of `name`. An imported model has no `job`."""
    model = Model(
        id=model_id,
        name=name,
        version=_next_version(session, name),
        job_id=job.id if job else None,
        dataset_id=job.dataset_id if job else None,
        type=card.config.model.type,
        task=card.config.task,
        target=card.config.target,
        card=card.model_dump(mode="json"),
    )
    session.add(model)
    notify(session)


def _next_version(session: Session, name: str) -> int:
    """Increment the name's counter. It outlives deleted models, so no number is used twice."""
    insert = upsert(session, VersionCounter).values(name=name, last_version=1)
    increment = insert.on_conflict_do_update(
        index_elements=[VersionCounter.name], set_={"last_version": VersionCounter.last_version + 1}
    )
    return session.scalars(increment.returning(VersionCounter.last_version)).one()


def _equation_fields(equations: Sequence[Equation], target: Target) -> dict[str, Any]:
    """The card's fields for a linear model: its one equation, or one for each class."""
    match equations:
        case []:
            return {}
        case [only]:
            if target.output_sign < 0:
                only = only.negated()
            return {
                "intercept": only.intercept.value,
                "intercept_details": only.intercept if only.intercept.standard_error else None,
                "coefficients": only.coefficients,
            }
    by_class = [
        ClassEquation(
            label=label, intercept=equation.intercept.value, coefficients=equation.coefficients
        )
        for label, equation in zip(target.classes or (), equations, strict=True)
    ]
    return {"equations": by_class}

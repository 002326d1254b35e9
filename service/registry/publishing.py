"""Adding a trained model to the registry."""

from typing import Any

from sqlalchemy.orm import Session

from models.equations import Equation
from models.target import Label
from models.train import Trained
from service.database import upsert
from service.datasets.schemas import DatasetRead
from service.jobs.tables import Job
from service.registry.schemas import Card, ClassEquation
from service.registry.tables import Model, ModelName


def register_model(
    session: Session, model_id: str, job: Job, dataset: DatasetRead, trained: Trained
) -> None:
    manifest = trained.predictor.manifest
    card = Card(
        inputs=manifest.encoder.inputs,
        classes=manifest.target.classes,
        metrics=trained.metrics,
        warnings=[*trained.warnings, *job.warnings],
        config=manifest.spec,
        parsing=dataset.parsing,
        **_weights(trained.equations, manifest.target.classes or []),
    )
    model = Model(
        id=model_id,
        name=job.name,
        version=_next_version(session, job.name),
        job_id=job.id,
        dataset_id=dataset.id,
        type=manifest.spec.model.type,
        task=manifest.spec.task,
        target=manifest.spec.target,
        card=card.model_dump(mode="json"),
    )
    session.add(model)


def _next_version(session: Session, name: str) -> int:
    insert = upsert(session, ModelName).values(name=name, last_version=1)
    count = insert.on_conflict_do_update(
        index_elements=[ModelName.name], set_={"last_version": ModelName.last_version + 1}
    )
    return session.scalars(count.returning(ModelName.last_version)).one()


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

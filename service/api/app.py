"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import torch
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector

from service.api import health
from service.dashboard import routes as dashboard
from service.datasets import routes as datasets
from service.db.engine import Database
from service.http import openapi
from service.http.access import Access
from service.http.context import Context, open_context
from service.http.middleware import Gateway
from service.jobs import events
from service.jobs import routes as jobs
from service.plots import routes as plots
from service.predictions import mlflow, open_inference
from service.predictions import routes as predictions
from service.predictions.schemas import PredictRequest
from service.predictions.tensors import InferRequest
from service.registry import routes as registry
from service.runtime.pool import ProcessPool
from service.searches import routes as searches
from service.settings import Settings
from service.workers import routes as workers

DESCRIPTION = """
Upload a table, train a model on it, and ask for predictions.

To try it, run the examples of **POST /datasets**, **POST /jobs** and
**POST /predict**, in that order.
"""
TAGS = (
    "datasets",
    "jobs",
    "searches",
    "predictions",
    "models",
    "plots",
    "compatible protocols",
    "service",
)


def create_app(
    settings: Settings, database: Database, access: Access, process_id: str, pool: ProcessPool
) -> Gateway:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Context]]:
        async with open_context(settings, database, process_id, pool) as context:
            yield {"context": context}

    # Requests are the unit of parallel work here; the other cores belong to training.
    torch.set_num_threads(1)
    app = FastAPIOffline(
        title="gradfit",
        version=version("gradfit"),
        description=DESCRIPTION,
        lifespan=lifespan,
        # Asking whether anything listens to OpenTelemetry takes a tenth of a small prediction.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redoc_url=None,
        openapi_tags=[{"name": tag} for tag in TAGS],
        separate_input_output_schemas=False,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    for feature in (
        predictions,
        datasets,
        jobs,
        events,
        searches,
        registry,
        mlflow,
        open_inference,
        plots,
        workers,
        health,
        dashboard,
    ):
        app.include_router(feature.router)
    app.include_router(plots.models_router)
    openapi.complete_on_demand(app, bodies=[PredictRequest, mlflow.Invocation, InferRequest])

    app.state.access = access
    app.state.metrics = CollectorRegistry()
    app.state.metrics.register(health.QueueCollector(database))
    ProcessCollector(registry=app.state.metrics)
    hottest = [predictions.router, open_inference.router, mlflow.router]
    return Gateway(app, access, app.state.metrics, hottest)

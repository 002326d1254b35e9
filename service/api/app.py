"""The FastAPI application: its routes, its middleware and the state that they share."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version

import torch
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware import Middleware
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.exceptions import HTTPException

from service.api import health, workers
from service.dashboard import routes as dashboard
from service.datasets import routes as datasets
from service.db.engine import Database
from service.http import openapi
from service.http.access import Access
from service.http.context import open_context
from service.http.middleware import AccessMiddleware, ObservabilityMiddleware, ProblemMiddleware
from service.http.problems import handle_exception
from service.jobs import events
from service.jobs import routes as jobs
from service.plots import routes as plots
from service.predictions import mlflow, open_inference
from service.predictions import routes as predictions
from service.predictions.handler import InferenceHandler
from service.predictions.schemas import PredictRequest
from service.predictions.scoring import Observer
from service.predictions.tensors import InferRequest
from service.registry import routes as registry
from service.runtime.pool import ProcessPool
from service.searches import routes as searches
from service.settings import Settings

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
# One router for each prediction protocol.
INFERENCE_ROUTERS = (
    predictions.inference_router,
    open_inference.inference_router,
    mlflow.inference_router,
)
ROUTERS = (
    predictions.router,
    datasets.router,
    jobs.router,
    events.router,
    searches.router,
    registry.router,
    open_inference.router,
    plots.router,
    plots.models_router,
    workers.router,
    health.router,
    dashboard.router,
)
# The inference routes parse these bodies themselves, so FastAPI does not know of them.
INFERENCE_BODIES = (PredictRequest, InferRequest, mlflow.Invocation)


def create_app(
    settings: Settings,
    database: Database,
    access: Access,
    process_id: str,
    pool: ProcessPool,
    observers: Sequence[Observer] = (),
) -> FastAPI:
    """Build the application. `observers` are called for every batch that a prediction scores."""

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with open_context(settings, database, process_id, pool) as context:
            yield {"context": context, "inference": InferenceHandler(context, observers)}

    # The API's parallelism comes from concurrent requests. The other cores are left to training.
    torch.set_num_threads(1)

    metrics = CollectorRegistry()
    metrics.register(health.QueueCollector(database))
    ProcessCollector(registry=metrics)

    app = FastAPIOffline(
        title="gradfit",
        version=version("gradfit"),
        description=DESCRIPTION,
        lifespan=lifespan,
        middleware=[
            Middleware(ObservabilityMiddleware, registry=metrics),
            Middleware(ProblemMiddleware),
            Middleware(AccessMiddleware, access=access),
        ],
        exception_handlers={
            HTTPException: handle_exception,
            RequestValidationError: handle_exception,
        },
        redoc_url=None,
        openapi_tags=[{"name": tag} for tag in TAGS],
        separate_input_output_schemas=False,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.access = access
    app.state.metrics = metrics

    # Routes are tried in order, and an included router adds a level of matching. So the inference
    # routes go straight to the front of the app's list.
    app.router.routes[:0] = [route for router in INFERENCE_ROUTERS for route in router.routes]
    for router in ROUTERS:
        app.include_router(router)
    openapi.complete_on_demand(app, INFERENCE_BODIES)
    return app

"""The examples in Swagger UI. Each works unchanged, if they are run in order."""

from fastapi.openapi.models import Example

# The name that the example table gets, since it is uploaded without one.
DATASET_NAME = "untitled"
MODEL_NAME = "rent"

TABLE = """\
area,rooms,district,rent
34,1,north,610
48,2,centre,1010
52,2,north,820
61,2,south,850
67,3,centre,1270
75,3,south,1030
83,3,north,1180
90,4,centre,1560
104,4,south,1370
118,5,north,1650
"""

_REQUIRED = {"dataset_id": DATASET_NAME, "target": "rent"}

JOBS = {
    "defaults": Example(
        summary="The best model, with no settings", value={**_REQUIRED, "name": MODEL_NAME}
    ),
    "linear": Example(
        summary="A linear model",
        value={**_REQUIRED, "name": "rent-by-line", "model": {"type": "linear"}},
    ),
    "descent": Example(
        summary="Batch gradient descent, step by step",
        value={
            **_REQUIRED,
            "name": "rent-by-descent",
            "features": ["area", "rooms"],
            "training": {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 100},
        },
    ),
    "network": Example(
        summary="The tuned neural network",
        value={**_REQUIRED, "name": "rent-by-network", "model": {"type": "mlp"}},
    ),
}

SEARCHES = {
    "penalty": Example(
        summary="Three penalties for a linear model",
        value={
            "job": {**_REQUIRED, "model": {"type": "linear"}},
            "name": "rent-by-search",
            "space": {"model.l2": {"choices": [0, 0.01, 1]}},
        },
    ),
    "default": Example(
        summary="The default space",
        value={
            "job": _REQUIRED,
            "name": "rent-by-search",
            "budget": {"trials": 3},
        },
    ),
}

PREDICTIONS = {
    "rows": Example(
        summary="Rows",
        value={"model": MODEL_NAME, "rows": [{"area": 70, "rooms": 3, "district": "north"}]},
    ),
    "columns": Example(
        summary="Columns",
        value={
            "model": MODEL_NAME,
            "columns": {"area": [70, 45], "rooms": [3, 2], "district": ["north", "centre"]},
        },
    ),
}

INVOCATIONS = {
    "split": Example(
        summary="dataframe_split",
        value={
            "dataframe_split": {
                "columns": ["area", "rooms", "district"],
                "data": [[70, 3, "north"]],
            }
        },
    )
}

INFERENCES = {
    "columns": Example(
        summary="One row",
        value={
            "inputs": [
                {"name": "area", "datatype": "FP64", "shape": [1], "data": [70]},
                {"name": "rooms", "datatype": "FP64", "shape": [1], "data": [3]},
                {"name": "district", "datatype": "BYTES", "shape": [1], "data": ["north"]},
            ]
        },
    )
}

EVALUATIONS = {"example": Example(summary="The example table", value={"dataset_id": DATASET_NAME})}

ALIASES = {"first": Example(summary="The first version", value={"version": 1})}

"""The default model's accuracy and training time on public tables, beside CatBoost's."""

import statistics

from benchmarks.support.context import BenchmarkContext
from benchmarks.support.public_data import PublicTable, print_error_ratios, public_tables
from benchmarks.support.timing import print_row, timed
from tests.support.api import Api


def accuracy(context: BenchmarkContext) -> None:
    """Test error and seconds of the default model, over HTTP, against default CatBoost."""
    peer_headings = ["CatBoost", "seconds", "error ratio"] if context.with_peers else []
    print_row("table", "error", "seconds", *peer_headings)
    errors, ratios = [], []
    total_seconds = peer_total_seconds = 0.0
    with context.start("serve") as server:
        for table in public_tables():
            seconds, error = _train_gradfit(server.api, table)
            total_seconds += seconds
            errors.append(error)
            cells = [error, seconds]
            if context.with_peers:
                peer_seconds, peer_error = _train_catboost(table)
                peer_total_seconds += peer_seconds
                ratios.append(error / peer_error)
                cells += [peer_error, peer_seconds, ratios[-1]]
            print_row(table.name, *cells)
    if context.with_peers:
        print_error_ratios(ratios)
        time_ratio = total_seconds / peer_total_seconds
        print(f"  time: {total_seconds:.1f} s against {peer_total_seconds:.1f} s, {time_ratio:.2f}")
    else:
        print(f"  error: geometric mean {statistics.geometric_mean(errors):.4g}")
        print(f"  time: {total_seconds:.1f} s")


def _train_gradfit(api: Api, table: PublicTable) -> tuple[float, float]:
    """The seconds from upload to finished job, and the test error."""
    content = table.train.to_csv(index=False)
    settings = table.job_settings("auto")
    seconds, job = timed(lambda: api.train(api.upload(content), table.target, **settings))
    return seconds, table.model_error(api, job)


def _train_catboost(table: PublicTable) -> tuple[float, float]:
    """The seconds of `fit`, and the test error."""
    from catboost import CatBoostClassifier, CatBoostRegressor  # not needed under --no-peers

    x_train = table.train.drop(columns=table.target)
    x_test = table.test.drop(columns=table.target)
    categories = x_train.select_dtypes(exclude=["number", "bool"]).columns.tolist()
    # CatBoost refuses a missing value in a category.
    fillers = dict.fromkeys(categories, "NA")
    x_train, x_test = x_train.fillna(fillers), x_test.fillna(fillers)
    estimator = CatBoostClassifier if table.is_classification else CatBoostRegressor
    model = estimator(cat_features=categories, verbose=0, allow_writing_files=False)
    seconds, _ = timed(lambda: model.fit(x_train, table.train[table.target]))
    predict = model.predict_proba if table.is_classification else model.predict
    return seconds, table.error(predict(x_test))

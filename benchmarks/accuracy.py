"""The default network beside CatBoost, on public tables."""

from pathlib import Path

from catboost import CatBoostClassifier, CatBoostRegressor

from benchmarks.comparing import timed
from benchmarks.public import Table, public_tables, show_ratios, show_row
from tests.support.api import Api
from tests.support.processes import serve


def by_gradfit(api: Api, table: Table) -> tuple[float, float]:
    content = table.train.to_csv(index=False)
    seconds, job = timed(lambda: api.train(api.upload(content), table.target, **table.job("mlp")))
    return seconds, table.error_of(api, job)


def by_catboost(table: Table) -> tuple[float, float]:
    x, x_test = (rows.drop(columns=table.target) for rows in (table.train, table.test))
    words = x.select_dtypes(exclude=["number", "bool"]).columns.tolist()
    x, x_test = (rows.fillna(dict.fromkeys(words, "NA")) for rows in (x, x_test))
    kind = CatBoostClassifier if table.classify else CatBoostRegressor
    model = kind(cat_features=words, verbose=0, allow_writing_files=False)
    seconds, _ = timed(lambda: model.fit(x, table.train[table.target]))
    return seconds, table.error((model.predict_proba if table.classify else model.predict)(x_test))


def accuracy(folder: Path, _: float) -> None:
    """Test error and seconds of the default mlp, over HTTP, against default CatBoost."""
    ratios, our_total, their_total = [], 0.0, 0.0
    show_row("table", "gradfit", "CatBoost", "ratio", "seconds", "CatBoost")
    with serve(folder) as server:
        for table in public_tables():
            (ours, error), (theirs, peer) = by_gradfit(server.api, table), by_catboost(table)
            ratios.append(error / peer)
            our_total, their_total = our_total + ours, their_total + theirs
            show_row(table.name, error, peer, error / peer, ours, theirs)
    show_ratios(ratios)
    print(f"  time: {our_total:.1f} s against {their_total:.1f} s, {our_total / their_total:.2f}")

"""The plots: each must show the right values, for the rows that its caption names."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from sklearn.model_selection import train_test_split

from service.plots import evaluation_charts, fonts, loss_charts
from service.plots.canvas import NO_FONT, Canvas, render
from service.plots.schemas import LossPlotQuery, PlotQuery
from tests.support.api import body, problem
from tests.support.requirements import require
from tests.support.tables import homes

pytestmark = pytest.mark.one_database

HOSTILE = ["<script>a()</script>", r"$\frac$", "_]]>&amp;"]
TABLE = homes().assign(dear=lambda table: np.where(table.rent + 99 * table.rooms > 1300, "y", "n"))
HELD_OUT = {"validation": {"fraction": 0.25}}


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(TABLE, name="plotted.csv")


@pytest.fixture(scope="module")
def regression(api, dataset):
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 40}
    return api.train(dataset, "rent", features=["area", "rooms"], training=settings, **HELD_OUT)


@pytest.fixture(scope="module")
def classifier(api, dataset):
    return api.train(dataset, "dear", features=["area"])


def svg(api, path, **query):
    response = api.get(f"{path}.svg", params=query)
    assert response.status_code == 200, response.text
    assert "default-src 'none'" in response.headers["content-security-policy"]
    return ElementTree.fromstring(response.content)


def texts(picture):
    return [element.text for element in picture.iterfind(".//{*}text")]


def words(picture):
    """All the text of an SVG, as one string."""
    return " ".join(texts(picture))


def of_model(job, plot):
    return f"/models/{job['model_id']}/plots/{plot}"


def points(picture):
    """The x and the y coordinates of a scatter plot's markers, with y pointing up."""
    marks = picture.iterfind(".//*[@id='rows']//{*}use")
    return np.array([(float(mark.get("x")), -float(mark.get("y"))) for mark in marks]).T


def assert_drawn(places, values):
    """The coordinates must be the values, apart from the scale and offset of the axis."""
    assert np.corrcoef(places, values)[0, 1] == pytest.approx(1, abs=1e-9)


def test_every_plot_comes_as_png_at_the_width_and_in_the_theme_asked(api, regression, classifier):
    paths = [f"/jobs/{regression['id']}/plots/{plot}" for plot in ("loss", "descent")]
    for plot in ("loss-landscape", "predicted-actual", "residuals", "importance"):
        paths.append(of_model(regression, plot))
    paths += [of_model(classifier, plot) for plot in ("confusion-matrix", "roc")]
    queries = {path: {} for path in paths} | {"/plots/loss": {"job_id": regression["id"]}}
    for path, query in queries.items():
        response = api.get(f"{path}.png", params={"width": 320, "theme": "dark", **query})
        image = Image.open(io.BytesIO(response.content)).convert("L")
        assert image.width == 640
        assert image.getpixel((0, 0)) < 50 < 200 < image.getextrema()[1]


def test_predictions_and_residuals_are_those_of_the_held_out_rows(api, regression):
    held = train_test_split(TABLE, test_size=0.25, random_state=0)[1].sort_index()
    predicted = np.array(api.predict_file(regression, held)["predictions"])
    for plot, x, y in (
        ("predicted-actual", held.rent, predicted),
        ("residuals", predicted, held.rent - predicted),
    ):
        picture = svg(api, of_model(regression, plot))
        assert "50 held-out rows of plotted.csv" in words(picture)
        for places, values in zip(points(picture), (x, y), strict=True):
            assert_drawn(places, values)


def test_a_model_with_a_validation_dataset_is_plotted_on_those_rows(api, dataset):
    job = api.train(dataset, "rent", validation={"dataset_id": api.upload(TABLE[:20])["id"]})
    said = words(svg(api, of_model(job, "residuals")))
    assert "20 held-out rows of the validation dataset" in said
    curve = api.read(f"/models/{job['model_id']}/loss-landscape", points=3)
    assert curve["losses"][1] == pytest.approx(job["metrics"]["train"]["mse"])


def test_a_warm_start_is_plotted_on_the_rows_as_its_job_read_them(api):
    table = homes().assign(code=["7", "8", "8", "7", "x"] * 40)
    table.rent += 500 * (table.code == "7")
    table.loc[::10, "rent"] = -200
    first = api.train(api.upload(table, missing="-200"), "rent", **HELD_OUT)
    # On its own, this upload reads the codes as numbers, and -200 as a value rather than missing.
    later = api.upload(table.query("code != 'x'"))
    job = api.train(later, "rent", warm_start=first["model_id"], **HELD_OUT)
    for query in ({}, {"dataset_id": later["id"]}):
        assert points(svg(api, of_model(job, "residuals"), **query)).shape == (2, 35)
    curve = api.read(f"/models/{job['model_id']}/loss-landscape", points=3)
    assert curve["losses"][1] == pytest.approx(job["metrics"]["train"]["mse"])


def test_a_long_dataset_is_sampled_and_a_fault_in_it_keeps_its_row(api, regression):
    long = homes(5000)
    picture = svg(api, of_model(regression, "residuals"), dataset_id=api.upload(long)["id"])
    assert points(picture).shape == (2, 2000)
    assert "A random 2,000 of 5,000 rows" in words(picture)
    assert "trained on another dataset" in words(picture)

    wordy = api.upload(long.assign(rooms=np.where(long.index < 4000, "2", "two")))
    refusal = api.get(of_model(regression, "residuals.svg"), params={"dataset_id": wordy["id"]})
    (fault,) = problem(refusal, 422, "invalid_values")["errors"]
    assert fault["row"] >= 4000
    assert f"Row {fault['row']} " in fault["message"]


def test_roc_says_that_a_refitted_model_trained_on_its_dataset(api, dataset, classifier):
    chances = np.array(api.predict_file(classifier, TABLE)["probabilities"])[:, 1]
    said = words(svg(api, of_model(classifier, "roc"), dataset_id=dataset["id"]))
    assert f"y: AUC {metrics.roc_auc_score(TABLE.dear, chances):.3f}" in said
    assert "200 rows of plotted.csv. The model trained on them" in said


@pytest.mark.parametrize("seed", range(5))
def test_a_roc_curve_with_ties_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    positive = random.random(60) < 0.4
    scores = random.random(60).round(1)
    expected = metrics.roc_curve(positive, scores, drop_intermediate=False)[:2]
    assert np.array(evaluation_charts.roc_curve(positive, scores)) == pytest.approx(
        np.array(expected)
    )


def test_the_confusion_matrix_is_that_of_the_metrics_or_of_a_dataset(api, classifier):
    def counts(picture):
        return [int(text) for text in texts(picture) if text.isdigit()]

    picture = svg(api, of_model(classifier, "confusion-matrix"))
    held_out = classifier["metrics"]["validation"]["confusion_matrix"]
    assert counts(picture) == np.ravel(held_out).tolist()
    assert "had not trained on them" in words(picture)
    other = api.upload(TABLE[:90])["id"]
    scores = body(
        api.post(f"/models/{classifier['model_id']}/evaluate", json={"dataset_id": other})
    )
    picture = svg(api, of_model(classifier, "confusion-matrix"), dataset_id=other)
    assert counts(picture) == np.ravel(scores["metrics"]["confusion_matrix"]).tolist()


def test_overlaid_jobs_are_told_apart_by_their_settings(api, dataset, regression, classifier):
    settings = {"optimizer": "sgd", "learning_rate": 50, "epochs": 40}
    asked = api.submit(dataset, "rent", features=["area", "rooms"], training=settings, **HELD_OUT)
    ids = [regression["id"], api.wait(asked, "failed")["id"]]
    said = words(svg(api, "/plots/loss", job_id=ids))
    assert re.findall(r"\d\. plotted-rent, learning rate ([\d.]+)", said) == ["0.1", "50"]
    assert "log scale" in said
    assert "cannot be compared" not in said
    assert "cannot be compared" in words(svg(api, "/plots/loss", job_id=[ids[0], classifier["id"]]))
    assert "No losses" in words(svg(api, f"/jobs/{ids[0]}/plots/loss", until=0))


@pytest.mark.parametrize(
    ("losses", "is_log"),
    [
        ([1e-280, 1e280, 1e308], True),
        ([1e260, 9e259], False),
        ([5, 1e-9, 0], True),
        ([9, 1e-3, -2], False),
    ],
)
def test_extreme_losses_are_drawn(losses, is_log):
    items = [
        {"epoch": epoch, "train_loss": loss, "validation_loss": None}
        for epoch, loss in enumerate(losses, 1)
    ]
    query = LossPlotQuery()
    picture = render(
        query, "svg", loss_charts.losses, loss_charts.LossHistory("", items, "loss"), query
    ).decode()
    assert ("log scale" in picture) == is_log
    assert "No losses" not in picture
    assert ("are not drawn" in picture) == (max(losses) > 1e300)


def test_a_plot_that_does_not_apply_says_why(api, regression, classifier):
    wrong_task = api.get(of_model(regression, "roc.svg"))
    assert "residuals" in problem(wrong_task, 422, "plot_unavailable")["detail"]
    one_class = {"dataset_id": api.upload(TABLE[TABLE.dear == "y"], type="dear:category")["id"]}
    problem(api.get(of_model(classifier, "roc.svg"), params=one_class), 422, "plot_unavailable")


def test_names_and_classes_are_text_and_some_plots_outlive_the_dataset(api):
    table = pd.DataFrame({HOSTILE[0]: range(60), HOSTILE[1]: [0, 1.5] * 30, "y": HOSTILE * 20})
    dataset = api.upload(table, name=HOSTILE[0])
    job = api.train(dataset, "y")
    unvalidated = api.train(dataset, "y", validation={"fraction": 0})
    said = words(svg(api, of_model(job, "roc")))
    assert all(f"{label}: AUC" in said for label in HOSTILE)
    assert f"rows of {HOSTILE[0]}," in said
    api.delete(f"/datasets/{dataset['id']}")
    problem(api.get(of_model(unvalidated, "roc.svg")), 409, "dataset_deleted")
    assert set(HOSTILE) <= set(texts(svg(api, of_model(job, "confusion-matrix"))))
    shown = texts(svg(api, of_model(job, "importance")))
    for entry in api.model(job)["importance"]:
        assert {entry["feature"], f"{entry['value']:.1%}"} <= set(shown)


def test_rare_classes_are_folded_and_no_row_is_lost():
    counts = np.random.default_rng(0).integers(0, 9, (50, 50)).astype(float)
    counts[7] *= 100
    folded, classes = evaluation_charts.fold_rare_classes(counts, list(range(50)))
    assert (len(classes), classes[-1], folded.sum()) == (30, "(others)", counts.sum())
    assert folded[classes.index(7), classes.index(7)] == counts[7, 7]


@pytest.mark.parametrize("pair", ["面積", "면적", "عد", "Жи", "कम"])
def test_a_png_draws_the_letters_of_any_script(pair):
    require(fonts.family_for(pair[0]), "No installed font has this script")

    def draw(canvas, letter):
        assert canvas.label(letter) == letter
        canvas.axes.set_axis_off()
        canvas.title(letter)

    # Missing letters of one script share a placeholder, so two would give the same image.
    assert len({render(PlotQuery(width=320), "png", draw, letter) for letter in pair}) == 2


def test_with_no_font_a_png_spells_the_letters_out_and_says_why(monkeypatch):
    monkeypatch.setattr(fonts, "family_for", lambda _: None)
    canvas = Canvas(PlotQuery(), "png")
    assert canvas.label("面積 m") == "<9762><7A4D> m"
    canvas.save()
    assert canvas.figure.get_supxlabel().replace("\n", " ") == NO_FONT
    assert Canvas(PlotQuery(), "svg").label("面積 m") == "面積 m"

"""Distribution shift: the columns by which new rows may differ from a random sample of the table.

Rows held out at random share their dates and their entities with training rows, and a model's
users may have neither. So a job with adaptive validation also tries later rows, and new entities.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.batch import as_floats
from models.data.names import names_a_birth_date, names_an_entity
from models.data.schema import ColumnProfile, Profiles
from models.evaluation.estimate import Estimate
from models.predictor import Manifest
from models.spec.job import JobSpec

MIN_DIFFERENT_DATES = 10
# Dates in no order that span a generation are taken for ages, whatever their column is called.
MAX_UNORDERED_SPAN_DAYS = 25 * 365
MIN_ENTITIES = 10
MIN_ROWS_PER_ENTITY = 1.5
# Later rows are clearly harder if their loss is this many times that of random rows, and higher by
# this many standard errors.
MIN_LOSS_RATIO = 1.3
MIN_STANDARD_ERRORS = 2.5
# A rise in loss below this share of a constant prediction's loss matters to nobody.
MIN_SHARE_OF_BASELINE = 1e-4


def checks_for_shift(spec: JobSpec) -> bool:
    """Whether the job tries later rows and new entities.

    A search's trials, which have a reserve, must all be scored alike. A warm start has already
    seen the rows that would be tried.
    """
    validation = spec.validation
    is_validated = validation.fraction != 0
    return bool(
        validation.adaptive and is_validated and not (validation.reserve or spec.warm_start)
    )


def find_time_column(table: pa.Table, columns: Profiles, spec: JobSpec) -> str | None:
    """The date column that says when each row was recorded. A feature is preferred."""
    dates = [column for column in columns.values() if column.type == "datetime"]
    dates.sort(key=lambda column: column.name not in (spec.features or ()))
    return next((column.name for column in dates if _is_time_axis(column, table)), None)


def _is_time_axis(column: ColumnProfile, table: pa.Table) -> bool:
    has_few_dates = column.distinct is not None and column.distinct < MIN_DIFFERENT_DATES
    if has_few_dates or column.missing > table.num_rows / 2 or names_a_birth_date(column.name):
        return False
    days = as_floats(table[column.name].drop_null())
    if np.ptp(days) <= MAX_UNORDERED_SPAN_DAYS:
        return True
    steps = np.diff(days)
    is_in_order = max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9
    # A shuffled series still has evenly spaced dates.
    gaps = np.diff(np.unique(days))
    return bool(is_in_order or np.quantile(gaps, 0.75) <= 1.2 * np.quantile(gaps, 0.25))


def find_entity_column(table: pa.Table, columns: Profiles, spec: JobSpec) -> str | None:
    """The first id column whose values repeat, such as `customer_id` in a table of orders."""
    for name, column in columns.items():
        is_key = column.type != "datetime" and names_an_entity(name)
        if not is_key or column.identifier or name in (spec.target, spec.sample_weight):
            continue
        entities = pc.count_distinct(table[name]).as_py()
        rows = table.num_rows - column.missing
        if entities >= MIN_ENTITIES and rows >= MIN_ROWS_PER_ENTITY * entities:
            return name
    return None


def is_clearly_harder(manifest: Manifest, later: Estimate, random: Estimate) -> bool:
    """Whether the model does clearly worse on `later` rows than on `random` ones."""
    scorer = manifest.scorer
    later_loss, random_loss = later.mean_loss(scorer), random.mean_loss(scorer)
    labelled = random.pooled.labelled
    baseline = Estimate([scorer.baseline(labelled, fitted_on=labelled)]).mean_loss(scorer)
    noise = np.hypot(later_loss.standard_error, random_loss.standard_error)
    min_rise = max(
        (MIN_LOSS_RATIO - 1) * random_loss.value,
        MIN_STANDARD_ERRORS * noise,
        MIN_SHARE_OF_BASELINE * baseline.value,
    )
    return bool(later_loss.value - random_loss.value > min_rise)

"""The planner, with which a family fills in a job's defaults."""

from collections.abc import Sequence
from typing import NamedTuple

from models.data.names import names_a_signed_quantity
from models.data.schema import ColumnProfile, Profiles, find_column
from models.errors import GradfitWarning, conflict, quote_names
from models.plugins import FAMILIES, LOSSES
from models.spec.job import JobSpec, SectionName, family_fields
from models.training.losses import DEFAULT_LOSSES
from models.validation.strategy import plan_validation, training_rows

# In a smaller table, even a level with one row keeps a weight of its own.
MIN_ROWS_TO_POOL_LEVELS = 100
MIN_ROWS_TO_RULE_OUT_NEGATIVES = 100


class Plan(NamedTuple):
    """A job with every default filled in, and what its user should know."""

    spec: JobSpec
    warnings: list[GradfitWarning]


class EarlierModel(NamedTuple):
    """What is known, as a job is submitted, of the model that it continues."""

    spec: JobSpec
    rows: int
    """The number of rows in its own dataset."""
    datasets: Sequence[str]
    """The ids of its dataset and of its ancestors', newest first."""


class Planner:
    """A job's settings while they are being filled in."""

    def __init__(self, spec: JobSpec, columns: Profiles, rows: int) -> None:
        self.requested = spec
        """The settings as the user gave them, with the task and the features chosen."""
        self.spec = spec
        """The settings so far."""
        self.columns = columns
        self.rows = rows
        """The labelled rows that the job may use."""
        self.warnings: list[GradfitWarning] = []

    @property
    def inputs(self) -> list[ColumnProfile]:
        """The columns that the job predicts from."""
        return [self.columns[name] for name in self.spec.features or ()]

    @property
    def training_rows(self) -> int:
        """About how many rows a validated fit learns from, once the validation is planned."""
        return training_rows(self.spec.validation, self.rows)

    @property
    def served_rows(self) -> int:
        """About how many rows the served weights learn from, once the validation is planned."""
        return self.rows if self.spec.refits else self.training_rows

    def set(self, section: SectionName, **settings: object) -> None:
        """Set some settings, whatever the user gave."""
        self.spec = self.spec.updated(section, **settings)

    def default(self, section: SectionName, **settings: object) -> None:
        """Set those of the settings that are still None."""
        current = getattr(self.spec, section)
        unset = {name: value for name, value in settings.items() if getattr(current, name) is None}
        self.set(section, **unset)

    def ignore(self, section: SectionName, names: Sequence[str], reason: str) -> None:
        """Reset settings that have no effect, with a warning if the user had changed them."""
        current = getattr(self.spec, section)
        defaults = {name: type(current).model_fields[name].default for name in names}
        if changed := [name for name in names if getattr(current, name) != defaults[name]]:
            message = f"Ignored {', '.join(changed)}: {reason}."
            self.warnings.append(GradfitWarning(code="unused_setting", message=message))
        self.set(section, **defaults)

    def plan_validation(self, *, inner_folds: int = 1, refits_cheaply: bool = False) -> None:
        """Choose the held-out rows, as `models.validation.strategy.plan_validation` does."""
        validation = plan_validation(
            self.spec.validation,
            self.columns,
            self.rows,
            inner_folds=inner_folds,
            refits_cheaply=refits_cheaply,
        )
        training_rows(validation, self.rows)  # raises if none are left
        self.spec = self.spec.model_copy(update={"validation": validation})

    def plan_non_negative(self) -> None:
        """Rule out negative predictions, if enough rows show that the target is never negative."""
        target = self.columns[self.spec.target]
        is_never_negative = isinstance(target.min, float) and target.min >= 0
        is_shown = self.rows >= MIN_ROWS_TO_RULE_OUT_NEGATIVES and self.spec.task == "regression"
        if is_never_negative and is_shown and not names_a_signed_quantity(target.name):
            self.default("model", non_negative=True)

    def plan_shared_settings(self) -> None:
        """Fill in what is the same for every family, and drop the settings of other families."""
        self._plan_loss()
        family = self.spec.model.type
        for other in FAMILIES.names:
            foreign = [name for name in family_fields(other) if name not in family_fields(family)]
            self.ignore("model", foreign, f'model.type is "{family}", not "{other}"')
        min_level_rows = 2 if self.rows >= MIN_ROWS_TO_POOL_LEVELS else 1
        self.default("preprocessing", min_level_rows=min_level_rows)
        self._plan_number_levels()

    def _plan_number_levels(self) -> None:
        names = self.spec.preprocessing.also_as_levels
        if not names:
            return
        for name in names:
            column = find_column(self.columns, name, "preprocessing.also_as_levels")
            if column.type != "number":
                raise conflict(
                    f"preprocessing.also_as_levels is for number columns, and {name!r} is a "
                    f"{column.type} column. Leave it out."
                )
        features = self.spec.features or ()
        if unused := [name for name in names if name not in features]:
            message = f"Ignored {quote_names(unused)} in also_as_levels: not among the features."
            self.warnings.append(GradfitWarning(code="unused_setting", message=message))
            self.set("preprocessing", also_as_levels=[name for name in names if name in features])

    def _plan_loss(self) -> None:
        task = self.spec.task
        assert task != "auto"
        name = self.spec.model.loss or DEFAULT_LOSSES[task]
        loss = LOSSES.load(name)
        if loss.task != task:
            raise conflict(f"The {name} loss is not for {task}. Leave model.loss out.")
        self.default("model", loss=name, **loss.settings)
        for other in LOSSES.names:
            foreign = [field for field in LOSSES.load(other).settings if field not in loss.settings]
            self.ignore("model", foreign, f'it is for loss "{other}"')

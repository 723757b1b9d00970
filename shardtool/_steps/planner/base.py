"""What a step is: a frozen value whose fields are its settings, with one method that plans it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from shardtool._core.classes import frozen
from shardtool._core.memory import Terms
from shardtool._core.names import match_any
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, mapped
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.spelling import settings_of, spelled

if TYPE_CHECKING:
    from shardtool._steps.planner.environment import Environment
    from shardtool._steps.planner.shape import Shape


class Step(ABC):
    """The first field of a subclass is its main argument, and its docstring is its help."""

    name: ClassVar[str]  # Stored recipes use this name, so it never changes.
    example: ClassVar[str]
    takes_expression: ClassVar[bool] = False  # All that follows its name is one argument.
    makes_columns: ClassVar[bool] = True  # `prepare` passes over a step that does not.
    makes_splits: ClassVar[bool] = False
    moves_rows: ClassVar[bool] = False
    learns: ClassVar[bool] = False
    uses_seed: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False
    # Its threads allocate so much that they would mostly wait for the lock of one shared heap.
    allocates_on_threads: ClassVar[bool] = False
    # Such a step reads files that the rows name, so only running it tells if they have changed.
    opens_files: ClassVar[bool] = False

    def __str__(self) -> str:
        return spelled(self)

    @abstractmethod
    def plan(self, before: "Shape", environment: "Environment") -> "StepPlan":
        """Say what the step will do to rows of this shape. Raises UsageError."""

    @property
    def reads(self) -> Sequence[str]:
        """The patterns of the columns whose values it looks at."""
        return ()

    @property
    def forgets_inputs(self) -> bool:
        """Whether the rows that leave it can no longer tell which file they came from."""
        return self.moves_rows and not self.makes_splits

    @property
    def needs_splits_apart(self) -> bool:
        """Whether it takes neighbouring rows together, so that they must lie in one split."""
        return False

    @property
    def new_names(self) -> Sequence[str]:
        """The names that its settings give to columns."""
        return ()

    @property
    def other_input(self) -> str | None:
        """The path of the rows that it reads beside the job's own."""
        return None

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        """Which of `names` must reach this step, if the `wanted` columns are to leave it."""
        return wanted | match_any(self.reads, names)

    def libraries(self, environment: "Environment") -> Terms:
        """The memory that each process needs for this step, whatever the rows are."""
        return {}

    def fingerprint(self, environment: "Environment") -> Any:
        """What tells the job's identity that a file which this step names has changed."""
        return None

    @property
    def for_results(self) -> Self:
        """The step without the settings that say only how it runs, and not what it makes."""
        return self

    def as_stored(self, environment: "Environment") -> Self:
        """The step as a dataset keeps it, with no credential and no absolute path."""
        return self.with_paths(environment.portable)

    @property
    def paths(self) -> dict[str, str]:
        """By field, the files that its settings name."""
        named = (name for name, each in settings_of(type(self)).items() if each.is_path)
        return {name: path for name in named if (path := getattr(self, name)) is not None}

    def with_paths(self, convert: Callable[[str], str | None]) -> Self:
        return replace(self, **{name: convert(path) for name, path in self.paths.items()})  # type: ignore[type-var]


def _as_they_are(rows: Rows, execution: Execution) -> Rows:
    return rows


@frozen
class StepPlan:
    step: Step | None  # Its patterns are resolved. What the job adds by itself has no step.
    after: "Shape"
    # It gets only the columns that are still needed, and may leave more than those.
    run: Callable[[Rows, Execution], Rows] = _as_they_are
    # For each column that it adds or replaces, these are the columns that it comes from.
    makes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # This computes some of those for `prepare`. Without it, they are their sources, renamed.
    serve: Callable[[list[str]], Change] | None = None
    # In place of `serve`: given the columns that are present, it makes all that leave the step.
    serve_whole_rows: Callable[[list[str]], Change] | None = None
    # Only running this tells the step's columns, so no later step is planned yet. The step is then
    # planned again, and finds the result in the environment. The last argument plans the later
    # steps with a first guess, so that their mistakes show early.
    discover: Callable[[Rows, Execution, Callable[[Any], object]], Any] | None = None
    keys: Sequence[str] = ()  # It needs these columns too, beside those that its step names.
    memory: int = 0  # Each process holds this much, beside the batches that pass through.
    worker_memory: int = 0  # It starts worker processes, each of which holds this much.
    row_copies: int = 0  # It holds a heavy row so many times, if that is more than most steps do.
    reads_spelling: bool = False  # It changes only names and types, so readers can do its work.
    has_pass: bool = False
    sorts: bool = False
    drops_rows: bool = False
    finds_bad_rows: bool = False
    is_slow: bool = False  # A dry run stops before it.
    replaces_previous: bool = False  # Its sort does the work of the step before it too.
    notice: str = ""


def row_by_row(
    step: Step | None,
    after: "Shape",
    change: Change,
    makes: Mapping[str, Sequence[str]] | None = None,
    **more: Any,
) -> StepPlan:
    """The plan for a change that is cheap enough to compute whenever its rows are read."""
    new = [after.schema.field(name) for name in change.makes]

    def run(rows: Rows, execution: Execution) -> Rows:
        return mapped(rows, change, rows.selection.changed(new))

    makes = makes or dict.fromkeys(change.makes, change.needs)
    more.setdefault("serve", lambda names: change)
    return StepPlan(step, after, run, makes, **more)

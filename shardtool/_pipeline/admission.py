"""Whether a job fits in its budget: the sum of what its reader, steps and writer declare."""

from dataclasses import replace
from typing import Any

from shardtool._core import memory
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, ShardtoolError, UsageError
from shardtool._core.memory import Budget, Terms, heavy
from shardtool._core.words import MB, counted, format_size
from shardtool._formats.base import Format
from shardtool._pipeline.recipe import Recipe
from shardtool._pipeline.shards.cut import shard_count
from shardtool._rows.rows import Rows
from shardtool._steps.planner.base import StepPlan


@frozen
class Demand:
    recipe: Recipe
    budget: Budget
    rows: Rows  # These are the rows as they are read.
    steps: list[StepPlan]
    format: Format
    heaviest_row: int  # As far as is known, it takes this beyond the width that the schema fixes.
    is_cautious: bool = False  # Its figure must hold for whatever the rows turn out to be.

    @classmethod
    def of(
        cls, recipe: Recipe, budget: Budget, rows: Rows, steps: list[StepPlan], format: Format
    ) -> "Demand":
        each = max((part.piece.column_memory for part in rows.parts), default=0)
        leaves = max(width_and_leaves(schema)[1] for schema in (rows.selection.plain, format.plain))
        budget = replace(
            budget, columns=each * leaves, shards=shard_count(len(rows), recipe.sharding)
        )
        return cls(recipe, budget, rows, steps, format, rows.heaviest_row)

    @property
    def sorts(self) -> bool:
        return bool(self.recipe.preparing.partition_by) or any(step.sorts for step in self.steps)

    def _most(self, figure: str) -> int:
        return max((getattr(part.piece, figure) for part in self.rows.parts), default=0)

    @property
    def stages(self) -> dict[str, Terms]:
        """Working memory. Only one stage runs at a time."""
        row = self.heaviest_row + self.format.scale.constant
        # A reader that holds more than there is room for is staged first.
        reader = self._most("memory" if self.is_cautious else "staged_memory")
        beside = {
            "the reader": max(0, reader - memory.ORDINARY_READER),
            "the steps": sum(step.memory for step in self.steps),
        }
        stages = {
            "reading": {
                "the reader": max(
                    self._most("staging_memory"), memory.PARSING_COPIES * heavy(self.heaviest_row)
                ),
                "batches on their way": memory.BATCHES_IN_FLIGHT,
            },
            "writing": beside | self.format.writing_memory(row),
        }
        if any(step.has_pass for step in self.steps):
            stages["preparing"] = beside | {"a heavy row": memory.STEP_COPIES * heavy(row)}
        if self.is_cautious and (copies := max((s.row_copies for s in self.steps), default=0)):
            stages["a costly step"] = beside | {"a heavy row": copies * row}
        if worker := max((step.worker_memory for step in self.steps), default=0):
            stages["a step's worker"] = beside | {
                "one worker process": worker,
                "batches on their way": memory.BATCHES_IN_FLIGHT,
                "a heavy row": memory.STEP_COPIES * heavy(row),
            }
        if self.sorts:
            stages["ordering"] = beside | {
                "a heavy row": memory.SORTING_COPIES * heavy(row + memory.SORTING_KEY)
            }
        if self.recipe.preparing.stats:
            stages["statistics"] = beside | {"a heavy row": memory.STATISTICS_COPIES * heavy(row)}
        return stages

    @property
    def working(self) -> int:
        return max(sum(terms.values()) for terms in self.stages.values())

    @property
    def least(self) -> int:
        return self.budget.least_for(self.working)

    def with_row(self, size: int) -> "Demand":
        return replace(self, heaviest_row=max(self.heaviest_row, size))

    def room_for_reader(self) -> int:
        """What a reader may hold in place, in the stage that reads from it."""
        stage = self.stages["ordering" if self.sorts else "writing"]
        return self.budget.working() - sum(stage.values()) + stage["the reader"]

    def refusal(self, problem: str = "") -> ShardtoolError:
        """Its figure allows for the heaviest row that the input may hold, so that it works."""
        bound, sure = self._most("heaviest_bound"), self
        is_costly = any(step.row_copies for step in self.steps)
        if bound or is_costly:
            sure = replace(self.with_row(bound), is_cautious=True)
        advice = f"Use --max-memory {sure.least // MB}MB or more."
        # The lower figure leaves out a costly step, so it is no help for a row that was met.
        if bound and not (problem and is_costly) and self.budget.memory < self.least < sure.least:
            advice += (
                f" Unless a row is as large as a page of the file, {self.least // MB}MB will do."
            )
        if problem:
            return DataError(f"{problem} {advice}")
        return too_little(
            self.budget, f"to convert this input to {self.recipe.encoding.format}", advice
        )

    def to_json(self) -> dict[str, Any]:
        def held(terms: Terms) -> Terms:
            return {name: size for name, size in terms.items() if size}

        return {
            "budget": self.budget.memory,
            "least": self.least,
            "fixed": held(self.budget.fixed),
            "stages": {name: held(terms) for name, terms in self.stages.items()},
        }


def too_little(budget: Budget, purpose: str, advice: str) -> UsageError:
    many = (
        f"{counted(budget.files + budget.listed_files, 'file')} and "
        f"{counted(budget.shards or 1, 'shard')}"
    )
    purpose += f", with {format_size(budget.lists)} to list {many}" if budget.lists else ""
    return UsageError(
        f"--max-memory {format_size(budget.memory)} is too little {purpose}. {advice}"
    )

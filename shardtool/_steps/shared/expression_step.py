"""What the steps that take an expression have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

from shardtool._core.memory import SQL_ENGINE, Terms
from shardtool._steps.expression import Expression
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.environment import Environment

# Each of thousands of files asks which columns the steps read.
_parsed = lru_cache(1024)(Expression)


class ExpressionStep(Step):
    takes_expression = True

    @property
    @abstractmethod
    def sql(self) -> str: ...

    @property
    def expression(self) -> Expression:
        return _parsed(self.sql, self.name)

    def __post_init__(self) -> None:
        _parsed(self.sql, self.name)  # A mistake is refused before any input is sought.

    @property
    def reads(self) -> Sequence[str]:
        return self.expression.patterns

    def libraries(self, environment: Environment) -> Terms:
        return {"DuckDB": SQL_ENGINE}

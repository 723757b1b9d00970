"""How commands show their options, and how `convert` takes its many."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from shardtool._cli.parameters import NO_VALUE
from shardtool._options.declare import options_of
from shardtool._options.groups import FOR_CONVERTING
from shardtool._options.panels import HELP

_COMMON = {"output", "quiet", "help_all"}
_COMMON |= {keyword for keyword, each in options_of(*FOR_CONVERTING).items() if each.is_common}


class Program(TyperGroup):
    def get_params(self, context: Any) -> Any:
        """All of the program's own options are flags, and so are those that typer adds."""
        parameters = super().get_params(context)
        for each in parameters:
            each.metavar = NO_VALUE
        return parameters


class Command(TyperCommand):
    def get_help_option(self, context: Any) -> Any:
        """In no panel, it would be shown before all other options."""
        option: Any = super().get_help_option(context)
        option.rich_help_panel, option.metavar = HELP, NO_VALUE
        return option


class ConvertCommand(Command):
    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        """The options are passed on as text, since their declarations parse and check them."""
        values, _, order = self.make_parser(context).parse_args(list(args))
        if values.get("help_all"):
            return super().parse_args(context, ["--help"])
        if values.get("help") or not args or context.resilient_parsing:
            for each in self.params:
                each.hidden = not (each.name in _COMMON or context.resilient_parsing)  # type: ignore[attr-defined]
            return super().parse_args(context, args)
        context.params = {each.name: values[each.name] for each in order}
        return []

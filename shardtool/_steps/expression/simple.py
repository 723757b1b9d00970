"""A parser for the common part of SQL: arithmetic, comparisons, logic, CASE and plain calls.

Starting DuckDB takes longer than most jobs spend in their expressions, and a query costs it a
millisecond even for one row. So `kernels.py` evaluates what this parser understands. Whatever else
the user writes, right or wrong, is left to DuckDB.
"""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""\s*(
        (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])
        | [A-Za-z_]\w*(?![\w'"])
        | "(?:[^"]|"")+" | '(?:[^']|'')*'
        | <> | != | <= | >= | == | :: | // | -(?!-) | /(?!\*) | \*(?!\*) | [+%<>=(),]
    )""",
    re.VERBOSE | re.ASCII,
)
_COMPARISONS = ("=", "==", "<>", "!=", "<", "<=", ">", ">=")
_SYNONYMS = {"==": "=", "!=": "<>"}
_KEYWORDS = {
    "and", "or", "not", "is", "null", "in", "between", "case", "when", "then", "else", "end",
    "select", "distinct", "all", "interval",
}  # fmt: skip


class NotSimple(Exception):
    """The expression needs DuckDB."""


class Term(NamedTuple):
    """An operator or a function with its operands, or else a "column" or a "literal"."""

    name: str
    operands: tuple["Term", ...] = ()
    value: str | int | float | bool = ""


class Simple(NamedTuple):
    term: Term
    columns: list[str]
    sql: str  # Its columns are quoted, so that DuckDB would read it in the same way.


def folded(name: str) -> str:
    """DuckDB ignores the case of ASCII letters alone."""
    return name.encode().lower().decode()


def parse(text: str) -> Simple | None:
    try:
        parser = _Parser(text)
        term = parser.disjunction()
    except (NotSimple, RecursionError):
        return None
    return Simple(term, parser.columns, " ".join(parser.tokens)) if parser.is_done else None


class _Parser:
    """There is a method for each level of precedence, from the loosest to the tightest."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = []
        self.columns: list[str] = []
        self._at = end = 0
        while end < len(text):
            if (found := _TOKEN.match(text, end)) is None:
                raise NotSimple
            self.tokens.append(found[1])
            end = found.end()

    @property
    def is_done(self) -> bool:
        return self._at == len(self.tokens)

    def _take(self, *words: str) -> str:
        """Moves past the next token and returns it, if it is one of these."""
        if self.is_done or (word := self.tokens[self._at].lower()) not in words:
            return ""
        self._at += 1
        return word

    def _expect(self, *words: str) -> str:
        if not (word := self._take(*words)):
            raise NotSimple
        return word

    def disjunction(self) -> Term:
        term = self._conjunction()
        while self._take("or"):
            term = Term("or", (term, self._conjunction()))
        return term

    def _conjunction(self) -> Term:
        term = self._negation()
        while self._take("and"):
            term = Term("and", (term, self._negation()))
        return term

    def _negation(self) -> Term:
        return Term("not", (self._negation(),)) if self._take("not") else self._comparison()

    def _comparison(self) -> Term:
        term = self._sum()
        if sign := self._take(*_COMPARISONS):
            return Term(_SYNONYMS.get(sign, sign), (term, self._sum()))
        if self._take("is"):
            is_negated, term = self._take("not"), Term("is null", (term,))
            self._expect("null")
        else:
            is_negated = self._take("not")
            if self._take("between"):
                lower = self._sum()
                self._expect("and")
                term = Term("between", (term, lower, self._sum()))
            elif self._take("in"):
                self._expect("(")
                term = Term("in", (term, *self._arguments()))
            elif is_negated:
                raise NotSimple
        return Term("not", (term,)) if is_negated else term

    def _sum(self) -> Term:
        term = self._product()
        while sign := self._take("+", "-"):
            term = Term(sign, (term, self._product()))
        return term

    def _product(self) -> Term:
        term = self._signed()
        while sign := self._take("*", "/", "//", "%"):
            term = Term(sign, (term, self._signed()))
        return term

    def _signed(self) -> Term:
        if not self._take("-"):
            return self._cast()
        term = self._signed()
        if isinstance(term.value, int | float) and not isinstance(term.value, bool):
            return term._replace(value=-term.value)
        return Term("negate", (term,))

    def _cast(self) -> Term:
        term = self._atom()
        while self._take("::"):
            term = Term(f"::{self._expect('double', 'int', 'integer', 'bigint')}", (term,))
        return term

    def _atom(self) -> Term:
        if self._take("("):
            term = self.disjunction()
            self._expect(")")
            return term
        if self._take("case"):
            return self._case()
        if word := self._take("true", "false"):
            return Term("literal", value=word == "true")
        if self.is_done or (token := self.tokens[self._at]).lower() in _KEYWORDS:
            raise NotSimple
        self._at += 1
        if token[0] == "'":
            return Term("literal", value=token[1:-1].replace("''", "'"))
        if token[0] in "0123456789." and len(token) < 40:
            return Term("literal", value=int(token) if token.isdigit() else float(token))
        if token[0] == '"':
            return self._column(token[1:-1].replace('""', '"'))
        if not token.isidentifier():
            raise NotSimple
        if self._take("("):
            return Term(f"{token.lower()}()", self._arguments())
        self.tokens[self._at - 1] = f'"{token}"'
        return self._column(token)

    def _column(self, name: str) -> Term:
        self.columns.append(name)
        return Term("column", value=name)

    def _arguments(self) -> tuple[Term, ...]:
        terms = [self.disjunction()]
        while self._expect(",", ")") == ",":
            terms.append(self.disjunction())
        return tuple(terms)

    def _case(self) -> Term:
        """Its operands are each condition with its result, and then the result of ELSE."""
        terms = []
        while self._take("when"):
            terms.append(self.disjunction())
            self._expect("then")
            terms.append(self.disjunction())
        if not terms:
            raise NotSimple
        if self._take("else"):
            terms.append(self.disjunction())
        self._expect("end")
        return Term("case", tuple(terms))

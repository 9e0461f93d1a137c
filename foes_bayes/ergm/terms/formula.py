"""Parse the part of R's syntax that ergm formulas use. Nothing in a formula is ever executed."""

import math
import re
from dataclasses import dataclass
from typing import Any

from ...core.errors import InputError, LimitError, create_unknown_name_error

MAX_FORMULA_LENGTH, MAX_NESTING_DEPTH, MAX_VECTOR_LENGTH = 10_000, 20, 1000

_TOKEN_PATTERN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
      | (?P<name>[^\W\d][\w.]*)
      | (?P<text>"[^"]*"|'[^']*'|`[^`]*`)
      | (?P<symbol>[-+*/:~(),=])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "True", "true", "T"), True),
    **dict.fromkeys(("FALSE", "False", "false", "F"), False),
    **dict.fromkeys(("NULL", "None"), None),
    "Inf": math.inf,
}
_FUNCTIONS = {"log": math.log, "exp": math.exp, "sqrt": math.sqrt}


class AsIs(tuple[Any, ...]):
    """Values wrapped in ``I(...)``: as ``levels``, they are the levels themselves and not their positions."""


@dataclass(frozen=True)
class TermCall:
    """One term as it was written. Numbers are floats, and vectors are tuples."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    text: str
    offset: bool = False


def parse_formula(formula: str) -> list[TermCall]:
    """Split ``formula`` into term calls. A syntax error raises `InputError` with its position."""
    if not isinstance(formula, str):
        raise InputError(f"A formula is text, such as 'edges + triangle', not {type(formula).__name__}.")
    if len(formula) > MAX_FORMULA_LENGTH:
        raise LimitError(
            f"A formula may have {MAX_FORMULA_LENGTH:,} characters, and this one has {len(formula):,}."
        )
    return _FormulaParser(formula).parse_terms()


class _FormulaParser:
    def __init__(self, source: str) -> None:
        self.source, self.token_index, self.depth = source, 0, 0
        self.tokens = [
            (str(match.lastgroup), match.group(), match.start()) for match in _TOKEN_PATTERN.finditer(source)
        ]
        self.tokens += [("end", "", len(source))] * 2

    def parse_terms(self) -> list[TermCall]:
        if self.peek_token()[0] == "name" and self.peek_token(1)[1] == "~":  # R names the network there
            self.token_index += 1
        self.accept_symbol("~")
        calls = [self.parse_term()]
        while self.accept_symbol("+"):
            calls.append(self.parse_term())
        if self.peek_token()[0] != "end":
            raise self.create_syntax_error("'+' between terms")
        return calls

    def parse_term(self, offset: bool = False) -> TermCall:
        kind, name, start = self.peek_token()
        if kind != "name":
            raise self.create_syntax_error("a term, such as edges")
        self.token_index += 1
        if name == "offset" and not offset:
            self.expect_symbol("(")
            call = self.parse_term(offset=True)
            self.expect_symbol(")")
            return call
        arguments, keywords = self.parse_arguments() if self.accept_symbol("(") else ((), {})
        return TermCall(name, arguments, keywords, self.source[start : self.peek_token()[2]].strip(), offset)

    def parse_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments: list[Any] = []
        keywords: dict[str, Any] = {}
        while not self.accept_symbol(")"):
            if (arguments or keywords) and not self.accept_symbol(","):
                raise self.create_syntax_error("',' or ')'")
            kind, name, _ = self.peek_token()
            if kind == "name" and self.peek_token(1)[1] == "=":
                if name in keywords:
                    raise InputError(f"The formula gives the argument {name!r} twice in one term.")
                self.token_index += 2
                keywords[name] = self.parse_sum()
            else:
                arguments.append(self.parse_sum())
        return tuple(arguments), keywords

    def parse_sum(self) -> Any:
        value = self.parse_product()
        while sign := self.accept_symbol("+") or self.accept_symbol("-"):
            value = self.validate_number(value) + self.validate_number(self.parse_product()) * (
                1 if sign == "+" else -1
            )
        return value

    def parse_product(self) -> Any:
        value = self.parse_range()
        while operator := self.accept_symbol("*") or self.accept_symbol("/"):
            left, right = self.validate_number(value), self.validate_number(self.parse_range())
            if operator == "/" and right == 0:
                raise InputError("The formula divides by zero.")
            value = left * right if operator == "*" else left / right
        return value

    def parse_range(self) -> Any:
        value = self.parse_unary()
        if not self.accept_symbol(":"):
            return value
        first, last = self.validate_number(value), self.validate_number(self.parse_unary())
        if not abs(last - first) < MAX_VECTOR_LENGTH:
            raise LimitError(f"The range {first:g}:{last:g} has more than {MAX_VECTOR_LENGTH:,} values.")
        return tuple(first + math.copysign(k, last - first) for k in range(int(abs(last - first)) + 1))

    def parse_unary(self) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING_DEPTH:
            raise LimitError(
                f"The formula is nested more than {MAX_NESTING_DEPTH} deep. Write its numbers out."
            )
        if self.accept_symbol("-"):
            value = self.parse_unary()
            value = (
                tuple(-self.validate_number(element) for element in value)
                if isinstance(value, tuple)
                else -self.validate_number(value)
            )
        else:
            value = self.parse_atom()
        self.depth -= 1
        return value

    def parse_atom(self) -> Any:
        if self.accept_symbol("("):
            value = self.parse_sum()
            self.expect_symbol(")")
            return value
        is_attribute = self.accept_symbol("~")
        kind, text, _ = self.peek_token()
        if kind not in ("number", "text", "name") or (is_attribute and kind == "number"):
            raise self.create_syntax_error("a closing quote" if text in ('"', "'", "`") else "a value")
        self.token_index += 1
        if kind == "number":
            return float(text.rstrip("L"))
        if kind == "text":
            return text[1:-1]
        if is_attribute:
            return text
        return self.parse_function_call(text) if self.accept_symbol("(") else _CONSTANTS.get(text, text)

    def parse_function_call(self, name: str) -> Any:
        if name not in ("c", "I", *_FUNCTIONS):
            raise create_unknown_name_error("function", name, ("c", "I", *_FUNCTIONS))
        arguments, keywords = self.parse_arguments()
        if keywords:
            raise InputError(f"{name}() takes no named arguments in a formula.")
        if name in _FUNCTIONS:
            try:
                return _FUNCTIONS[name](*map(self.validate_number, arguments))
            except (ArithmeticError, TypeError, ValueError) as error:
                raise InputError(f"Cannot compute {name}() in the formula: {error}") from None
        values = tuple(
            element for item in arguments for element in (item if isinstance(item, tuple) else (item,))
        )
        if len(values) > MAX_VECTOR_LENGTH:
            raise LimitError(f"A vector in a formula may have {MAX_VECTOR_LENGTH:,} values.")
        return AsIs(values) if name == "I" else values

    def validate_number(self, value: Any) -> float:
        if not isinstance(value, float):
            raise InputError(
                f"Arithmetic in a formula needs single numbers, not {value!r}. "
                "To transform an attribute, store the result on the nodes."
            )
        return value

    def peek_token(self, lookahead: int = 0) -> tuple[str, str, int]:
        return self.tokens[self.token_index + lookahead]

    def accept_symbol(self, symbol: str) -> str:
        if self.peek_token()[:2] != ("symbol", symbol):
            return ""
        self.token_index += 1
        return symbol

    def expect_symbol(self, symbol: str) -> None:
        if not self.accept_symbol(symbol):
            raise self.create_syntax_error(repr(symbol))

    def create_syntax_error(self, expected: str) -> InputError:
        kind, text, start = self.peek_token()
        actual = "the formula ends" if kind == "end" else f"found {text[:30]!r} at character {start + 1}"
        return InputError(f"Cannot read the formula: expected {expected}, but {actual}.")

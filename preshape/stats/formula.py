"""Formulas: parsed by formulaic, and evaluated by an interpreter of floating-point arithmetic.

A saved model carries its formula, so no formula may execute code or take unbounded time.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from preshape.errors import InputError

_ELEMENTWISE: dict[str, Callable[..., Any]] = {"I": np.positive} | {
    name: getattr(np, name) for name in ("exp", "log", "log10", "log2", "sqrt")
}
_FUNCTIONS = sorted({"C", "center", "poly", "scale", *_ELEMENTWISE})
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_SYNTAX = (ast.Name, ast.Load, ast.Constant, ast.BinOp, ast.UnaryOp, *_OPERATORS)
_MAX_LENGTH, _MAX_TERMS, _MAX_ORDER, _MAX_DEGREE, _MAX_COLUMNS = 5000, 2000, 6, 20, 2000
_QUOTED = r"`[^`]*`"


class Factor(NamedTuple):
    """One operand of a term: its text, its syntax tree, and the columns that it reads."""

    name: str
    tree: ast.expr
    columns: frozenset[str]

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @property
    def is_marked_categorical(self) -> bool:
        return _get_function_name(self.tree) == "C"


type Term = tuple[Factor, ...]


def get_term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


class RandomTerm(NamedTuple):
    """``(slopes | grouping)``: an intercept, if ``has_intercept``, and slopes for each level of ``grouping``."""

    grouping: Term
    has_intercept: bool
    slopes: list[Term]


def parse_formula(formula: str | None, rewrite_powers: bool = True) -> list[Term]:
    """The fixed terms other than the intercept.

    With ``rewrite_powers``, ``^`` means ``**``, and the power of one operand, ``age^2``, means ``I(age**2)``.
    """
    if not formula:
        return []
    has_intercept, terms = _parse_terms(_split_random_terms(formula)[0], formula, rewrite_powers)
    if not has_intercept:
        raise InputError(f"the formula {formula!r} removes the intercept, which the group means supply")
    return terms


def parse_random_terms(formula: str | None) -> list[RandomTerm]:
    """The terms in lme4's notation, with ``(1 | a/b)`` expanded to ``(1 | a) + (1 | a:b)``.

    >>> [get_term_name(term.grouping) for term in parse_random_terms("age + (1 | site/plant)")]
    ['site', 'site:plant']
    """
    if not formula:
        return []
    return [
        RandomTerm(grouping, *_parse_terms(slopes, formula))
        for slopes, groupings in _split_random_terms(formula)[1]
        for grouping in _parse_terms(groupings, formula)[1]
    ]


def get_column_names(terms: Iterable[Term]) -> list[str]:
    """The columns that ``terms`` read, sorted."""
    return sorted({name for term in terms for factor in term for name in factor.columns})


def _split_random_terms(formula: str) -> tuple[str, list[tuple[str, str]]]:
    """The formula with each random term replaced by 1, and the text on either side of each such term's bar."""
    if len(formula) > _MAX_LENGTH:
        raise InputError(f"the formula has {len(formula):,} characters; the limit is {_MAX_LENGTH:,}")
    fixed, sides, depth, start, end, bar = "", [], 0, 0, 0, None
    for token in re.finditer(rf"{_QUOTED}|[()]|\|+", formula):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "(" and depth == 1:
            start = token.start()
        elif token[0][0] == "|" and depth == 1 and formula[:start].rstrip()[-1:] in ("", "+", "~"):
            bar = token
        elif token[0] == ")" and depth == 0 and bar and formula[token.end() :].lstrip()[:1] in ("", "+"):
            sides.append((formula[start + 1 : bar.start()], formula[bar.end() : token.start()]))
            fixed, end, bar = f"{fixed}{formula[end:start]}1", token.end(), None
    return fixed + formula[end:], sides


@lru_cache(maxsize=64)
def _parse_terms(text: str, formula: str, rewrite_powers: bool = True) -> tuple[bool, list[Term]]:
    """Whether ``text``, a part of ``formula``, keeps the intercept, and its other terms."""
    from formulaic import Formula
    from formulaic.parser import DefaultFormulaParser

    try:
        text = "1 + " + text.strip().removeprefix("~")
        text = _rewrite_powers(text) if rewrite_powers else text
        if _bound_term_count(DefaultFormulaParser().get_ast(text)) > _MAX_TERMS:
            raise InputError(f"the formula {formula!r} expands to more than {_MAX_TERMS:,} terms")
        parsed: Any = Formula(text)
        terms = [tuple(_parse_factor(factor, formula) for factor in term.factors) for term in parsed]
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read the formula {formula!r}; write it like 'log(size) + (1 | site)'") from error
    if any(len(term) > _MAX_ORDER for term in terms):
        raise InputError(f"the formula {formula!r} has an interaction of more than {_MAX_ORDER} variables")
    has_intercept = bool(terms) and get_term_name(terms[0]) == "1"
    return has_intercept, terms[has_intercept:]


def _rewrite_powers(text: str) -> str:
    # Python parses ^ with a lower precedence than +, so it must be replaced before parsing.
    text = re.sub(rf"{_QUOTED}|\^", lambda match: "**" if match[0] == "^" else match[0], text)
    tokens, start = re.findall(rf"{_QUOTED}|\w+[({{]|\*\*\s*-?[\d.]+|[\w.]+|\s+|.", text), 0
    is_call: list[bool] = []  # for each open bracket
    output: list[str] = []
    for token in tokens:
        # A parenthesis that opens no call groups terms, where a power means their interactions.
        if not any(is_call) and token.startswith("**") and start < len(output):
            output[start:] = [f"I({''.join(output[start:])}{token})"]
            continue
        if not any(is_call) and not token.isspace():
            start = len(output) + (token == ")") * len(tokens)
        if token[-1] in "({":
            is_call.append(token != "(")
        elif token in ")}" and is_call:
            is_call.pop()
        output.append(token)
    return "".join(output)


def _bound_term_count(node: Any) -> float:
    """An upper bound on the work of expanding a formulaic syntax tree."""
    if not hasattr(node, "operator"):
        return 1
    counts, symbol = [_bound_term_count(argument) for argument in node.args], node.operator.symbol
    if symbol in ("**", "^"):
        count = max(counts[0], 2) ** min(int(node.args[1].token), _MAX_TERMS.bit_length())
    else:
        count = sum(counts) + (symbol not in ("+", "-")) * math.prod(counts)
    return min(count, _MAX_TERMS + 1)


def _parse_factor(factor: Any, formula: str) -> Factor:
    if factor.eval_method.value == "lookup":
        return Factor(factor.expr, ast.Name(factor.expr), frozenset([factor.expr]))
    prefix = "_" * len(factor.expr)  # no other name in the text is this long
    aliases = {name: f"{prefix}{index}" for index, name in enumerate(re.findall(_QUOTED, factor.expr))}
    tree = ast.parse(re.sub(_QUOTED, lambda match: aliases[match[0]], factor.expr), mode="eval").body
    nodes, names = list(ast.walk(tree)), {alias: name[1:-1] for name, alias in aliases.items()}
    for node in nodes:
        if isinstance(node, ast.BitXor):
            raise InputError(f"the model was fitted with ^ in {formula!r} as a bitwise XOR, not a power; fit it again")
        if not (_get_function_name(node) in _FUNCTIONS or isinstance(node, _SYNTAX)):
            raise InputError(f"the formula {formula!r} may use only columns, arithmetic and {', '.join(_FUNCTIONS)}")
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    variables = [node for node in nodes if isinstance(node, ast.Name) and node not in functions]
    for node in variables:
        node.id = names.get(node.id, node.id)
    return Factor(factor.expr, tree, frozenset(node.id for node in variables))


def _get_function_name(node: ast.AST) -> str | None:
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def evaluate_factor(factor: Factor, table: pd.DataFrame, training_count: int, categorical: Iterable[str]) -> Any:
    """A ``Categorical``, or a float array with one row per row of ``table``.

    Levels, centers, scales and polynomial bases come from the first ``training_count`` rows, and a level that those
    lack is missing. ``categorical`` names numeric columns that are factors where they appear untransformed.
    """

    def evaluate(node: Any) -> Any:
        match node:
            case ast.Name(name) if pd.api.types.is_numeric_dtype(table[name].iloc[:training_count].infer_objects()):
                return table[name].to_numpy(float)
            case ast.Constant(int() | float() as value):
                return np.float64(value)
            case ast.BinOp(left, operator, right):
                return _OPERATORS[type(operator)](evaluate(left), evaluate(right))
            case ast.UnaryOp(operator, operand):
                return _OPERATORS[type(operator)](evaluate(operand))
            case ast.Call(ast.Name(name), [argument]) if name in _ELEMENTWISE:
                return _ELEMENTWISE[name](evaluate(argument))
            case ast.Call(ast.Name("center" | "scale" | "poly" as name), [argument, *options]):
                settings = [ast.literal_eval(option) for option in options]
                if name == "poly" and (node is not tree or (settings and not 1 <= settings[0] <= _MAX_DEGREE)):
                    raise ValueError(f"poly takes a degree from 1 to {_MAX_DEGREE}, and cannot be nested")
                return _apply_stateful(name, evaluate(argument), settings, training_count)
        raise ValueError(f"{ast.unparse(node)} is not numeric, or has the wrong number of arguments")

    tree: Any = factor.tree
    is_categorical = factor.is_marked_categorical or (factor.is_column and factor.name in categorical)
    while _get_function_name(tree) in ("C", "I") and len(tree.args) == 1:
        tree = tree.args[0]
    with np.errstate(all="ignore"):
        if not isinstance(tree, ast.Name):
            values = evaluate(tree)
            values = np.full(len(table), values) if np.ndim(values) == 0 else values
        elif is_categorical or not pd.api.types.is_numeric_dtype(table[tree.id].iloc[:training_count].infer_objects()):
            values, is_categorical = table[tree.id], True
        else:
            values = evaluate(tree)
    if not is_categorical:
        return values
    levels = pd.Categorical(pd.Series(values).iloc[:training_count].infer_objects()).remove_unused_categories()
    return pd.Categorical.from_codes(levels.categories.get_indexer(values), levels.categories)


def _apply_stateful(name: str, values: np.ndarray, settings: list[Any], training_count: int) -> np.ndarray:
    from formulaic.transforms import TRANSFORMS

    state: dict[str, Any] = {}
    TRANSFORMS[name](values[:training_count], *settings, _state=state)
    return np.asarray(TRANSFORMS[name](values, *settings, _state=state))


def build_design_matrix(terms: list[Term], values: dict[str, Any], row_count: int) -> pd.DataFrame:
    """Treatment-coded columns, without the intercept, from each factor's `evaluate_factor` values.

    The columns are indexed by the name of their term and by their own.
    """
    from formulaic import SimpleFormula
    from formulaic.parser import types

    widths = {name: len(x.categories) if hasattr(x, "categories") else x[:1].size for name, x in values.items()}
    if sum(math.prod(widths[factor.name] for factor in term) for term in terms) > _MAX_COLUMNS:
        raise ValueError(f"it has more than {_MAX_COLUMNS:,} columns; write a factor with many levels as (1 | factor)")
    # Every factor is a lookup, so formulaic evaluates no code.
    lookups = [types.Term([types.Factor(factor.name, eval_method="lookup") for factor in term]) for term in terms]
    formula = SimpleFormula([types.Term([types.Factor("1", eval_method="literal")]), *lookups])
    frame = pd.DataFrame({name: x for name, x in values.items() if x.ndim == 1}, index=range(row_count))
    bases = {name: {str(i): column for i, column in enumerate(x.T, 1)} for name, x in values.items() if x.ndim == 2}
    with np.errstate(all="ignore"):
        matrix = formula.get_model_matrix(frame, context=bases, na_action="ignore", output="numpy")
    structure = matrix.model_spec.structure[1:]
    labels = [(":".join(x.expr for x in row.term.factors), name) for row in structure for name in row.columns]
    return pd.DataFrame(np.asarray(matrix, float)[:, 1:], columns=pd.MultiIndex.from_tuples(labels, names=[None] * 2))

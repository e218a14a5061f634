"""Gross edits of a script, drawn from its own lines: delete, negate, swap operands, swap like names."""

import ast
import difflib
from typing import NamedTuple

_UNSYMMETRIC = (ast.Sub, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv)


class Breakage(NamedTuple):
    kind: str
    line: int
    before: str
    after: str
    source: str


def breakages(source, executed):
    """Every edit of a line in `executed`, by kind."""
    tree = ast.parse(source)
    found = {}
    for kind, node, text in _edits(tree):
        if node.lineno in executed:
            found.setdefault(kind, []).append(_edited(source, kind, node, text))
    return found


def _edits(tree):
    names = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    attributes = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    for node in _working_nodes(tree):
        match node:
            case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Assign(targets=[ast.Subscript()]):
                yield "delete", node, "pass"
            case ast.UnaryOp(op=ast.USub() | ast.Not() | ast.Invert()):
                yield "negate", node, f"({ast.unparse(node.operand)})"
            case ast.If() | ast.IfExp():
                yield "negate", node.test, f"(not ({ast.unparse(node.test)}))"
            case ast.BinOp(op=ast.Add() | ast.Mult()):
                yield "negate", node.right, f"(-({ast.unparse(node.right)}))"
            case ast.BinOp() if isinstance(node.op, _UNSYMMETRIC):
                yield "swap operands", node, f"({ast.unparse(ast.BinOp(node.right, node.op, node.left))})"
            case ast.Compare(ops=[ast.Lt() | ast.Gt() | ast.LtE() | ast.GtE()], comparators=[right]):
                yield "swap operands", node, f"({ast.unparse(ast.Compare(right, node.ops, [node.left]))})"
            case ast.Name(ctx=ast.Load()) if node.id in names:
                yield from (("swap names", node, other) for other in _like(node.id, names))
            case ast.Attribute(ctx=ast.Load()) if node.attr in attributes:
                owner = ast.unparse(node.value)
                yield from (
                    ("swap names", node, f"{owner}.{other}") for other in _like(node.attr, attributes)
                )


def _working_nodes(node):
    """All but what is only printed."""
    if not (isinstance(node, ast.Expr) and ast.unparse(node).startswith("print(")):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _working_nodes(child)


def _like(name, names):
    return difflib.get_close_matches(name, sorted(names - {name}), n=2, cutoff=0.6)


def _edited(source, kind, node, text):
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    start, end = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    before, after = b"".join(lines[node.lineno - 1 : node.end_lineno]), start + text.encode() + end
    edited = b"".join([*lines[: node.lineno - 1], after, *lines[node.end_lineno :]]).decode()
    return Breakage(kind, node.lineno, before.decode().strip(), after.decode().strip(), edited)

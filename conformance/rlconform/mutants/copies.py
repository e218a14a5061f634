"""Private, edited copies of the reference and its adapter.

The checks take their expected values from `rlreference`, so a fault must never be patched into it.
"""

import ast
import builtins
import copy
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch

from rlconform.mutants.catalogue import VARIANTS, Mutant, Variant
from rlconform.mutants.edits import DoesNotApply, Move, Replace, definition
from rlconform.subject import Adapter
from rlreference.building import ALGORITHMS
from rlreference.dpo import DPO
from rlreference.grpo import GRPO

_ADAPTER, _ADDITIONS = "rlconform.adapters.reference", "rlconform.mutants.additions"
_LEARNERS = {name: row[0] for name, row in ALGORITHMS.items()} | {"grpo": GRPO, "dpo": DPO}

# Real code has no such guard, and a broadcast that raises is not a silent fault.
_UNGUARDED = Replace("shapes.require_same_shape", "if any(...", "pass")
# No real library can be judged through these members, so a mutant that they alone caught would prove nothing.
_REFERENCE_ONLY = ("formulas", "sac_loss")

Edit = Replace | Move


def adapter_for(
    algorithm: str, mutant: Mutant | None = None, variant: Variant | None = None
) -> type[Adapter]:
    """The reference's adapter over a copy with this fault, in this variant. May raise `DoesNotApply`."""
    given = VARIANTS[mutant.given] if mutant and mutant.given else None
    variants = [each for each in (given, None if variant is given else variant) if each]
    restated: list[Edit] = []
    for each in variants:
        restated += each.edit
        restated += each.move
    without = (*_REFERENCE_ONLY, *(name for each in variants for name in each.without))
    unread = Replace("adapter.options_for", "_OPTIONS[config.algorithm]", f"set(OLD) - {set(without)}")
    fault = mutant.edit if mutant else ()
    try:
        trees = _edited(algorithm, [_UNGUARDED, unread, *restated, *fault])
    except DoesNotApply:  # the variant may have rewritten the code around the fault
        trees = _edited(algorithm, [_UNGUARDED, unread, *fault, *restated])
        if _text(trees) == _text(_edited(algorithm, [_UNGUARDED, unread, *restated])):
            raise DoesNotApply("the variant replaces the faulty code") from None
    adapter = _Copy(trees).load(_ADAPTER).Agent
    for member in without:
        with suppress(AttributeError):
            delattr(adapter, member)
    return adapter


def _edited(algorithm: str, edits: Iterable[Edit]) -> dict[str, ast.Module]:
    trees: dict[str, ast.Module] = {}
    for edit in edits:
        module, path = _resolve(edit.scope, algorithm)
        if module not in trees:
            trees[module] = ast.parse(_file(module).read_bytes())
        try:
            edit.apply(definition(trees[module], path))
        except DoesNotApply as reason:
            raise DoesNotApply(f"{reason} in {edit.scope}") from None
    return trees


def _text(trees: dict[str, ast.Module]) -> dict[str, str]:
    return {module: ast.unparse(tree) for module, tree in trees.items()}


def _resolve(scope: str, algorithm: str) -> tuple[str, list[str]]:
    """A scope is a dotted path inside rlreference or `adapter`, or a bare method of the algorithm's agent."""
    if scope in ("update", "__init__", "appraise"):
        if (method := getattr(_LEARNERS[algorithm], scope, None)) is None:
            raise DoesNotApply(f"{algorithm} has no {scope}")
        return method.__module__, method.__qualname__.split(".")
    names = scope.split(".")
    if names[0] == "adapter":
        return _ADAPTER, names[1:]
    depth = 2 if names[0] == "training" else 1
    return ".".join(["rlreference", *names[:depth]]), names[depth:]


@cache
def _file(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin, f"{module} has no source"
    return Path(spec.origin)


@cache
def _unedited(module: str) -> CodeType:
    return compile(_file(module).read_bytes(), _file(module), "exec")


class _Copy:
    """Modules that import one another, and that nothing else can import."""

    def __init__(self, trees: dict[str, ast.Module]) -> None:
        self.trees = trees
        self.modules: dict[str, ModuleType] = {}

    def load(self, name: str) -> Any:
        if name not in self.modules:
            module = self.modules[name] = ModuleType(f"copy of {name}")
            # What an edit may name, besides whatever its own module does.
            vars(module).update(copy=copy, gymnasium=gymnasium, math=math, np=np, torch=torch)
            vars(module).update(additions=_Lazy(self))
            vars(module).update(__builtins__=vars(builtins) | {"__import__": self.import_})
            edited = name in self.trees
            exec(compile(self.trees[name], _file(name), "exec") if edited else _unedited(name), vars(module))
        return self.modules[name]

    def import_(
        self, name: str, scope: Any = None, local: Any = None, names: Sequence[str] = (), level: int = 0
    ) -> Any:
        if name == "rlreference":
            package = ModuleType(name)
            vars(package).update({child: self.load(f"{name}.{child}") for child in names or ()})
            return package
        if name.startswith("rlreference."):
            return self.load(name)
        return __import__(name, scope, local, names, level)


class _Lazy:
    """The copy's `additions` module, which imports the reference and so must load after it."""

    def __init__(self, owner: _Copy) -> None:
        self.owner = owner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.owner.load(_ADDITIONS), name)

"""Facts in, findings out. Each clause has one function, in the module or package of its family."""

from importlib import import_module
from pkgutil import walk_packages

from rlconform.checks.engine import CHECKS
from rlconform.checks.judging import judge

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

__all__ = ["CHECKS", "judge"]

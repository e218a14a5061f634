"""Facts in, findings out. Each clause has one function, in the module or package of its family.

Every module here is imported for you. A check looks like this:

    @check("target.truncation", after=("critic.loss",), unseen="no row cut by a time limit was trained on")
    def truncation(facts: Facts) -> Notes:
        rows, at = facts.targets.rows, facts.targets.readable[0].term.target_at
        cut = Comparison(rows.target, rows.due(), rows.tolerance, among=rows.truncated & ~rows.terminated)
        if cut:
            faults = cut.explained_by({"storing `terminated or truncated` as the done flag": rows.reward})
            yield failed(cut.rows("truncated", "had target ≠ r + γ·V(s′)"), faults, at)
        elif cut.among.any():
            yield passed(f"all {cut.among.sum()} truncated rows bootstrapped")

- `check` (engine.py): `after` names the clauses without which its objections prove nothing. If another clause
  would only repeat your finding, put yours in its `after`, unless yours is a SHOULD. `unseen` is the reason
  if it yields no verdict.
- `failed`, `unexplained`, `unchecked`, `passed` and `inapplicable` (notes.py) each judge one part, and the
  earlier in this list outranks the later. `measured` and `dialect` fill the fingerprint. A location is a
  term's `at`, or `place.located("Stepped")` of anything recorded.
- `Facts` (facts/catalogue.py) makes each measurement once. `facts.terms` has the losses,
  `facts.run.recording` the raw passes and steps, and `facts.options` what the adapter was given, which is
  nothing under `audit`. A shared measurement is a function in `facts/`, and a `cached_property` of `Facts`.
- `NotSeen` and `NotApplicable`, raised by a fact or a check, give `unchecked` and `inapplicable`. Any other
  exception is an `error` that names rlconform, and the other checks still run.
- `Comparison` (compare.py) is true if any row is wrong, and `number` gives digits for a message.
- `expected` (facts/oracle.py) runs a formula of `rlreference` on arrays. Never write such a formula again.
- Each tolerance has a name and a reason in facts/tolerances.py.

From tensor to printed line, on examples/train_sac.py:

1. The probe logs each step, and evidence/tape.py tapes the arithmetic from each output to the loss.
2. facts/terms.py finds a `Regression`, and each row's target.
3. facts/traits.py sees `action-values`, `continuous` and `stochastic`. recognition.py finds the row of
   spec/algorithms.toml that they fit, SAC, whose traits choose the clauses.
4. engine.py calls `truncation`. It asks for each row's target, reward, next value and ending.
5. `rlreference` gives the target that is due. The `Comparison` picks the worst row as its example, and tries
   the named faults. "target = reward" reproduces every row, so it is the diagnosis.
6. The engine lets the failure stand, since `critic.loss` holds. verdicts.py applies the known failures, and
   report/ prints the `FAIL` line.
"""

from importlib import import_module
from pkgutil import walk_packages

from rlconform.checks.engine import CHECKS
from rlconform.checks.judging import judge

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

__all__ = ["CHECKS", "judge"]

"""Finds the algorithm whose traits a run has, or says in words how it departs from the nearest."""

from dataclasses import replace

from rlconform.facts.dataflow import loss_at
from rlconform.facts.terms import OtherTerm, Terms
from rlconform.findings import Finding, Judgement, Location
from rlconform.results import ALGORITHM_PIN
from rlconform.spec import ALGORITHMS, CLAUSES, TRAITS, Traits


def recognised(seen: Traits) -> str | None:
    return next((name for name, row in ALGORITHMS.items() if not row.lacking(seen) | row.foreign(seen)), None)


def _nearest_first(seen: Traits) -> list[str]:
    rows = {name: row for name, row in ALGORITHMS.items() if row.at_least <= seen}
    return sorted(
        rows,
        key=lambda name: (
            len(rows[name].lacking(seen)) + len(rows[name].foreign(seen)),
            len(rows[name].traits - seen),
        ),
    )


def _listed(traits: Traits, last: str = "and") -> str:
    *words, final = (text for trait, text in TRAITS.items() if trait in traits)
    return f"{', '.join(words)} {last} {final}" if words else final


def _departure(name: str, seen: Traits) -> str:
    foreign, lacking = ALGORITHMS[name].foreign(seen), ALGORITHMS[name].lacking(seen)
    parts = [
        f"with {_listed(foreign)}" if foreign else "",
        f"without {_listed(lacking, 'or')}" if lacking else "",
    ]
    return f"{name.upper()}, {', and '.join(filter(None, parts))}"


def described(judgement: Judgement, others: list[OtherTerm]) -> Judgement:
    """Of a run that fits no row. It may depart from a clause by design, unless the clause is general."""
    seen = frozenset(judgement.traits)
    nearest = _nearest_first(seen)
    # A run that has some of an algorithm's marks may have lost the others.
    marked = [
        name for name in nearest[1:] if ALGORITHMS[name].most_of & seen and not ALGORITHMS[name].foreign(seen)
    ]
    names = [*nearest[:1], *marked]
    message = f"it resembles {'; or '.join(_departure(name, seen) for name in names)}"
    advice = f"If that is what you meant, `--algo {'` or `--algo '.join(names)}` holds it to every clause."
    at = others[0].at if others else Location()
    further = [term.at.sentence for term in others if term.at != at]
    at = replace(at, sentence=" ".join(dict.fromkeys([at.sentence, *further])))
    account = Finding(ALGORITHM_PIN, "unexplained", message, advice, at)
    return replace(judgement, findings=list(map(_not_accused, judgement.findings)), account=account)


def _not_accused(finding: Finding) -> Finding:
    behind = tuple(map(_not_accused, finding.behind))
    if finding.verdict != "fail" or CLAUSES[finding.clause].general:
        return replace(finding, behind=behind)
    return replace(finding, verdict="unexplained", diagnosis="", advisory=False, behind=behind)


def why_not(terms: Terms, seen: Traits, meant: str | None) -> str:
    """Of a run that lacks what any algorithm, or the one that was meant, rests on."""
    if terms.ascents and not terms.action_values:
        reason = "an actor ascends a critic, and no loss that is differentiated regresses that critic"
    elif meant:
        reason = f"it is without {_listed(ALGORITHMS[meant].at_least - seen, 'or')}"
    elif "tokens" in seen:
        reason = (
            "a language model is trained, "
            f"but not on {_listed(frozenset(['completions', 'preferences']), 'or')}"
        )
    else:
        reason = (
            "networks are trained, "
            f"but not by {_listed(frozenset(['action-values', 'likelihood', 'ratio']), 'or')}"
        )
    verdict = f"not {meant.upper()}" if meant else "no algorithm of the spec"
    return f"This is {verdict}: {reason}. {loss_at(terms.run.recording.backwards[0]).sentence}"

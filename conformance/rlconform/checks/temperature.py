"""The temperature clauses, and target.entropy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rlconform.checks.actor import TemperatureUse
from rlconform.checks.reading.bootstrap import Lesson
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.policy_pass import peeled, policy_terms
from rlconform.checks.reading.steps import climbs
from rlconform.checks.reading.variety import arithmetic
from rlconform.checks.sheet import Sheet, apart, close, loss_at, matching, number
from rlconform.evidence.graph import Node, calls_behind, upstream
from rlconform.evidence.recording import Backward, OptimiserStep
from rlconform.evidence.replay import Replay
from rlconform.evidence.weights import Weight

_FORMS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (np.exp, np.asarray, lambda x: np.logaddexp(0, x))
_LAG = 4  # temperature steps by which a loss's α may trail: the order of steps is a dialect


def temperature_weight(reading: OffPolicy) -> Weight | None:
    """A lone trainable number that a loss combines with the policy, outside of every network."""
    of_policy = {node.weight for policy in reading.actor_passes for node in policy.free_weights}
    reached = (node.weight for backward in reading.run.recording.backwards for node in backward.gradients)
    return next(
        (w for w in reached if w and w.tensor.numel() == 1 and not w.in_network and w not in of_policy), None
    )


def temperature_losses(reading: OffPolicy, weight: Weight) -> list[Backward]:
    """The backward passes that are meant for the temperature; α may get stray gradient from others."""
    reaching = [
        b for b in reading.run.recording.backwards if any(node.weight is weight for node in b.gradients)
    ]
    others = [update.backward for update in reading.critic_updates + reading.value_updates]
    others += [update.backward for update in reading.actor_updates]
    alone = [backward for backward in reaching if backward not in others]
    stepped = reading.run.steps_moving([weight])
    return alone or (reaching if stepped else [])


def _target_alphas(lessons: list[Lesson], sheet: Sheet) -> list[TemperatureUse]:
    """The α inside each target, where the entropy term has the right form."""
    uses = []
    for lesson in lessons:
        explanation, valuation = lesson.explanation, lesson.update.bootstrap
        if not explanation or not valuation or not valuation.policy or abs(explanation.discount) < 1e-4:
            continue
        at, log_prob, policy = lesson.update.location, valuation.log_prob, valuation.policy
        alpha = -explanation.log_prob_weight / explanation.discount
        if log_prob is None or (lesson.log_prob is not None and abs(alpha) < 1e-6):
            sheet.failed("target.entropy", "the target holds no log π term", at=at)
        elif lesson.log_prob is None:
            sheet.failed(
                "target.entropy",
                "every row's target holds the same log π",
                matching({"averaging log π over the batch": log_prob.value.size == 1}),
                at,
            )
        elif not all(one.policy and one.policy.is_scored_by(log_prob) for one in valuation.by_action):
            run, own = valuation.run, lesson.update.predictions[0]
            at_own_row = any(run.same_rows(c, own) for c in calls_behind(log_prob) if c not in policy.calls)
            diagnosis = matching({"reusing log π(a|s)": at_own_row})
            sheet.failed("target.entropy", "log π is that of another action than a′", diagnosis, at)
        else:
            uses.append(TemperatureUse(lesson.update.backward, alpha))
    if not uses:
        sheet.unchecked("target.entropy", "the target could not be taken apart")
    return uses


def check(reading: OffPolicy, lessons: list[Lesson], in_actor: list[TemperatureUse], sheet: Sheet) -> None:
    in_target = _target_alphas(lessons, sheet)
    gamma = float(np.median([lesson.explanation.discount for lesson in lessons if lesson.explanation] or [1]))
    run, weight = reading.run, temperature_weight(reading)
    losses = temperature_losses(reading, weight) if weight else []
    if weight and _uses_logarithm(weight, in_actor or in_target, reading):
        at = loss_at((in_actor or in_target)[0].backward.place)
        sheet.failed(
            "temperature.applied", "log π is weighted by log α, not by α", "This matches a missing `exp`.", at
        )
        sheet.unchecked("target.entropy", "cannot be judged while temperature.applied fails")
        in_target, in_actor = [], []
    in_target, in_actor = (
        _positive(in_target, "target.entropy", sheet),
        _positive(in_actor, "actor.entropy", sheet),
    )
    if in_target or in_actor:
        sheet.measured("alpha", (in_actor or in_target)[0].alpha)
    learned = weight is not None and bool(run.steps_moving([weight]))
    if run.told.get("learn_alpha") is False and learned:
        assert weight is not None
        at = run.steps_moving([weight])[0].place.sentence("Stepped")
        sheet.failed("temperature.fixed", "α was set to stay fixed, and an optimiser moves it", at=at)
    if weight and losses and run.told.get("learn_alpha", True):
        for backward in {arithmetic(backward): backward for backward in reversed(losses)}.values():
            _loss(reading, weight, backward, sheet)
    elif run.told.get("learn_alpha"):
        sheet.failed("temperature.loss", "α was set to be learned, and no loss trains it")
    elif not run.told and not learned and (idle := _idle_step(reading, in_actor or in_target)):
        message = "α has an optimiser that is stepped, and no loss gives it a gradient"
        sheet.failed(
            "temperature.loss",
            message,
            "This matches a missing `backward()`.",
            idle.place.sentence("Stepped"),
        )
    if weight and learned:
        _applied(reading, weight, in_target, in_actor, gamma, sheet)
        sheet.inapplicable("temperature.fixed", "α is learned")
    else:
        _fixed(reading, in_target, in_actor, gamma, sheet)
        sheet.inapplicable("temperature.loss temperature.target temperature.applied", "α is not learned")
    sheet.unchecked_if_silent("temperature target.entropy", "α could not be read from the losses")


def _idle_step(reading: OffPolicy, uses: list[TemperatureUse]) -> OptimiserStep | None:
    """A step without a gradient, of an optimiser that holds nothing but the number behind α."""
    for step in reading.run.recording.optimiser_steps:
        if uses and len(step.held) == 1 and not step.gradients and step.held[0].tensor.requires_grad:
            value = step.before[step.held[0]]
            if value.size == 1 and any(close(form(value).item(), uses[0].alpha) for form in _FORMS):
                return step
    return None


def _uses_logarithm(weight: Weight, uses: list[TemperatureUse], reading: OffPolicy) -> bool:
    held = [step.after[weight].item() for step in reading.run.steps_moving([weight])]
    return any(use.alpha < 0 and any(close(use.alpha, value) for value in held) for use in uses)


def _positive(uses: list[TemperatureUse], clause: str, sheet: Sheet) -> list[TemperatureUse]:
    for use in uses:
        if use.alpha < 0:
            message = f"log π is weighted by α = {number(use.alpha)}, which rewards losing entropy"
            sheet.failed(clause, message, "This matches a flipped sign.", loss_at(use.backward.place))
            return []
    return uses


def _loss(reading: OffPolicy, weight: Weight, backward: Backward, sheet: Sheet) -> None:
    run, at = reading.run, loss_at(backward.place)
    if not run.recording.optimiser_steps:
        sheet.unchecked("temperature.loss", "no torch optimiser was stepped")
    elif not run.steps_moving([weight]):
        sheet.failed("temperature.loss", "α has a loss, and no optimiser step ever moves it", at=at)
        return
    behind = upstream(loss.node for loss in backward.losses)
    nodes = [node for node in behind if node.weight is weight]
    log_prob = _log_prob(reading, backward, nodes, behind)
    if log_prob is None:
        sheet.unchecked(
            "temperature.loss temperature.target", "log π reaches the temperature's loss outside torch"
        )
        return
    if _is_part_of_action(reading, log_prob):
        sheet.failed(
            "temperature.loss",
            "α's loss holds the action, or what it is drawn from, in place of log π",
            at=at,
        )
        sheet.unchecked("temperature.target", "cannot be judged while temperature.loss fails")
        return
    replay = Replay(backward.losses, [*nodes, log_prob])

    def gradient(value: float, log_probs: np.ndarray) -> float:
        given = {node: np.full(node.value.shape, value) for node in nodes} | {log_prob: log_probs}
        found = replay.gradients(given, backward.seeds)
        return float(sum(found[node].sum() for node in nodes))

    zeros = np.zeros(log_prob.value.shape)
    points = np.array([-0.9, 0.7]) if nodes[0].value.item() <= 0 else np.array([0.3, 0.7])
    bases = np.array([gradient(point, zeros) for point in points])
    slopes = np.array([gradient(point, zeros + 1) for point in points]) - bases
    forms = {"log-alpha": np.ones(2), "alpha": np.exp(points), "softplus": 1 / (1 + np.exp(-points))}
    form = next(
        (name for name, shape in forms.items() if close(slopes[0] / shape[0], slopes[1] / shape[1], 1e-6)),
        None,
    )
    scattered = run.random.normal(size=zeros.shape)
    linear = close(gradient(points[0], scattered), bases[0] + slopes[0] * scattered.mean(), 1e-6)
    message = "α's gradient is not that of −log α·mean(log π + target), nor of −α·mean(…)"
    if cause := _cause(lambda log_prob: gradient(points[0], zeros + log_prob)):
        sheet.failed("temperature.loss", message, cause, at)
        form = None
    elif form is None or not linear or not slopes.any():
        sheet.unexplained("temperature.loss", message, at)
    elif slopes[0] > 0 or climbs(run, [weight]):
        sheet.failed(
            "temperature.loss",
            "α rises when the entropy is above its target",
            "This matches a flipped sign.",
            at,
        )
    else:
        sheet.dialect["temperature-loss"] = "log-alpha" if form == "log-alpha" else "alpha"
        sheet.passed(
            "temperature.loss", "α's gradient is that of −log α·mean(log π + target), up to a positive factor"
        )
    if form is None or not linear or not slopes.any():
        sheet.unchecked("temperature.target", "cannot be judged while temperature.loss fails")
    else:
        _target(reading, float(bases[0] / slopes[0]), sheet, at)


def _is_part_of_action(reading: OffPolicy, node: Node) -> bool:
    """By line and operation, since the temperature may have a pass of the policy to itself."""
    valuations = [update.valuation for update in reading.actor_updates[:1]]
    drawing = {(n.line, n.name) for v in valuations if v.policy for n in upstream([v.policy.source])}
    scoring = {(v.log_prob.line, v.log_prob.name) for v in valuations if v.log_prob}
    return (node.line, node.name) in drawing - scoring


def _cause(gradient_at: Callable[[float], float]) -> str:
    """The named fault that bends α's gradient, as a function of log π."""
    log_probs = np.array([-700.0, -3, -1, 0, 1, 2, 700])
    gradients = np.array([gradient_at(log_prob) for log_prob in log_probs])
    by_probability = np.diff(gradients[1:-1]) / np.diff(np.exp(log_probs[1:-1]))
    return matching(
        {
            "π in place of log π": by_probability.any() and np.allclose(by_probability, by_probability[0]),
            "a squared or absolute error, which moves α one way whatever the entropy": (
                gradients[0] * gradients[-1] > 0 and np.ptp(gradients) > 0
            ),
        }
    )


def _log_prob(reading: OffPolicy, backward: Backward, nodes: list[Node], behind: list[Node]) -> Node | None:
    updates = [
        *(update.valuation for update in reading.actor_updates),
        *(u.bootstrap for u in reading.critic_updates),
    ]
    near = [v for v in updates if v and v.policy and set(v.policy.heads) & backward.losses[0].node.origins]
    shared = [v.log_prob for v in near if v.log_prob in behind]
    terms = policy_terms(nodes, behind, lambda call: not set(call.weights) <= reading.actor_weights)
    rows = len(reading.critic_updates[0].steps)
    chains = [peeled(term, rows) for term in terms]
    own = [node for node in shared if any(node in chain for chain in chains)]
    own = own or [node for node in shared if node in upstream(terms)]  # bent on its way, as by a square
    if own:
        return own[0]
    # A fresh pass of the policy: its log π is computed by the same line as the actor's.
    known = {(v.log_prob.line, v.log_prob.name) for v in updates[:1] if v and v.log_prob}
    return next((next((n for n in chain if (n.line, n.name) in known), chain[-1]) for chain in chains), None)


def _target(reading: OffPolicy, target: float, sheet: Sheet, at: str) -> None:
    told, default = reading.run.told, -float(reading.run.action_size)
    wanted = default if told.get("target_entropy") is None else told["target_entropy"]
    sheet.measured("target_entropy", round(target, 7))
    if abs(target - wanted) < 1e-4:
        sheet.passed("temperature.target", f"the target entropy is {number(wanted)}")
        return
    guesses = {-wanted: "a flipped sign", default: "falling back to the default, −dim(A)"}
    diagnosis = matching({name: abs(target - value) < 1e-4 for value, name in guesses.items()})
    message = "the target entropy is {}, where {} was expected".format(*apart(round(target, 7), wanted))
    sheet.failed("temperature.target", message, diagnosis, at, advisory=not told)


def _applied(
    reading: OffPolicy,
    weight: Weight,
    in_target: list[TemperatureUse],
    in_actor: list[TemperatureUse],
    gamma: float,
    sheet: Sheet,
) -> None:
    steps = reading.run.steps_moving([weight])
    times = [step.time for step in steps]
    history = np.array([steps[0].before[weight].item(), *(step.after[weight].item() for step in steps)])

    def matches(use: TemperatureUse, factor: float = 1.0) -> bool:
        taken = int(np.searchsorted(times, use.backward.time))
        recent = history[max(0, taken - _LAG) : taken + 1]
        # Before its first step, a script may still hold α's configured start.
        return taken < 2 or any(
            close(alpha, use.alpha * factor, 1e-4) for form in _FORMS for alpha in form(recent)
        )

    earliest = [use.alpha for use in (*in_target[:1], *in_actor[:1])]
    form = next((f for f in _FORMS if any(close(float(f(history[0])), a, 0.05) for a in earliest)), np.exp)
    start = reading.run.told.get("alpha")
    if start is not None and not any(close(float(f(history[0])), start) for f in _FORMS):
        sheet.failed(
            "temperature.applied",
            f"α was set to start at {start}, and starts at {number(float(form(history[0])))}",
        )
    for clause, name, uses in (
        ("target.entropy", "target", in_target),
        ("actor.entropy", "actor's loss", in_actor),
    ):
        wrong = [use for use in uses if not matches(use)]
        if not wrong:
            if uses and clause == "target.entropy":
                sheet.passed(clause, "the target subtracts α·log π(a′|s′) inside the discount")
            continue
        at, alphas = loss_at(wrong[-1].backward.place), [use.alpha for use in uses]
        used, learned = apart(
            wrong[-1].alpha, float(form(history[np.searchsorted(times, wrong[-1].backward.time)]))
        )
        message = f"the {name} weights log π by {used}, while the learned α is {learned}"
        if clause == "target.entropy" and all(matches(use, gamma) for use in wrong):
            sheet.failed(
                clause, message, "This matches subtracting the entropy term outside the discount.", at
            )
        elif close(min(alphas), max(alphas), 1e-4):
            sheet.failed(
                "temperature.applied",
                message,
                "This matches a constant, or a copy of α that is never refreshed.",
                at,
            )
        else:
            sheet.failed(clause, message, at=at)
    latest = max((use.backward.time for use in (*in_target, *in_actor)), default=0)
    if in_target and in_actor and np.searchsorted(times, latest) > _LAG + 1:
        sheet.passed("temperature.applied", "the target and the actor's loss both follow the learned α")


def _fixed(
    reading: OffPolicy,
    in_target: list[TemperatureUse],
    in_actor: list[TemperatureUse],
    gamma: float,
    sheet: Sheet,
) -> None:
    uses, told = in_actor or in_target, reading.run.told
    if not uses:
        return
    sheet.dialect.setdefault("temperature-loss", "fixed")
    first, wanted = uses[0].alpha, told.get("alpha")
    furthest = max(uses, key=lambda use: abs(use.alpha - first))
    at = loss_at(furthest.backward.place)
    if not close(first, furthest.alpha, 1e-4):
        message = "α went from {} to {} without being learned".format(*apart(first, furthest.alpha))
        sheet.failed("temperature.fixed", message, at=at, advisory=not told)
        sheet.unchecked("target.entropy", "α changes between updates")
        return
    in_target = sorted(in_target, key=lambda use: -abs(use.alpha - first))
    if in_target and in_actor and not close(in_target[0].alpha, first):
        message = (
            f"the target weights log π by {number(in_target[0].alpha)}, and "
            f"the actor's loss by {number(first)}"
        )
        outside = close(in_target[0].alpha * gamma, first)
        target_is_right = close(in_target[0].alpha, wanted) if wanted else close(first, 1) and not outside
        diagnosis = "This matches subtracting the entropy term outside the discount." if outside else ""
        blamed = (in_actor if target_is_right else in_target)[0]
        sheet.failed(
            "actor.entropy" if target_is_right else "target.entropy",
            message,
            diagnosis,
            loss_at(blamed.backward.place),
        )
    elif wanted is not None and not close(first, wanted):
        sheet.failed("temperature.fixed", f"α was set to {wanted}, and the losses use {number(first)}", at=at)
    if in_target and in_actor:
        sheet.passed("target.entropy", "the target subtracts α·log π(a′|s′) inside the discount")
    if told.get("learn_alpha") is not True:
        sheet.passed("temperature.fixed", f"α stays at {number(first)}")

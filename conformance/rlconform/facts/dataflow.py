"""Which outputs a loss was made from, and by which lines."""

from collections.abc import Collection, Hashable, Iterable
from typing import Protocol, TypeVar

from rlconform.evidence.graph import Call, Node, calls_behind, upstream
from rlconform.evidence.recording import Backward
from rlconform.evidence.source import Line
from rlconform.findings import Location


class _Term(Protocol):
    @property
    def backward(self) -> Backward: ...


Term = TypeVar("Term", bound=_Term)


def loss_calls(backward: Backward) -> list[Call]:
    """The network passes that a loss was computed from."""
    calls = (call for loss in backward.losses for call in calls_behind(loss.node) if call.from_layer)
    return list(dict.fromkeys(calls))


def has_gradient(backward: Backward, node: Node) -> bool:
    return node in backward.gradients and bool(backward.gradients[node].any())


def is_fed(call: Call) -> bool:
    """Whether its input came from another network, as a policy's action does."""
    return any(origin.call for entry in call.inputs for origin in entry.ref.node.origins)


def behind(backward: Backward) -> list[Node]:
    return upstream(loss.node for loss in backward.losses)


def trained_arithmetic(backward: Backward) -> list[Node]:
    """The arithmetic between a loss and the heads and weights that it trains."""
    trained = set(backward.gradients)
    nodes = upstream((loss.node for loss in backward.losses), stop=lambda n: trained.isdisjoint(n.origins))
    return [node for node in nodes if not trained.isdisjoint(node.origins)]


def gradient_paths(backward: Backward, around: Collection[Node] = ()) -> list[Node]:
    """The nodes that gradient reaches without passing through any of `around`, in order of time."""
    seen: set[Node] = set()
    waiting = [loss.node for loss in backward.losses]
    while waiting:
        if (node := waiting.pop()) not in seen and node not in around:
            seen.add(node)
            waiting += [ref.node for ref in node.inputs if ref.carries_gradient]
    return sorted(seen, key=lambda node: node.time)


def broadcasts(backward: Backward, rows: int) -> bool:
    """Whether a row and a column met in the loss, and made a square."""
    return rows > 1 and any(
        n.function and n.value.shape.count(rows) > 1 for n in trained_arithmetic(backward)
    )


def loss_at(backward: Backward, line: Line | None = None) -> Location:
    return backward.place.at(line).located("Loss computed")


def own_line(backward: Backward, anchors: Iterable[Node]) -> Line | None:
    """Of a term in a sum of losses: the line that first reduces these nodes' rows to one number."""
    after = set(anchors)
    for node in gradient_paths(backward):
        if any(ref.node in after for ref in node.inputs):
            if node.value.size == 1:
                return node.line
            after.add(node)
    return None


def arithmetic(backward: Backward) -> Hashable:
    """The operations behind a loss and the actions in it, without their numbers."""
    actions = [entry.ref for call in loss_calls(backward) for entry in call.inputs]
    ends = [ref.node for ref in (*backward.losses, *actions)]
    # Advantages that were summed in torch are thousands of operations, which every minibatch shares.
    for node in upstream(ends, stop=lambda node: node.form is not None):
        if node.form is None:
            inputs = (
                (ref.node.form, ref.layout.offset, ref.carries_gradient) if ref.node.origins else None
                for ref in node.inputs
            )
            signs = (arg > 0 for arg in node.args if isinstance(arg, float))
            node.form = hash((node.name, node.line, *inputs, *signs))
    return tuple(node.form for node in ends)


def by_kind(terms: Iterable[Term]) -> list[list[Term]]:
    """Those that apply one formula to different numbers, together."""
    kinds: dict[Hashable, list[Term]] = {}
    for term in terms:
        kinds.setdefault(arithmetic(term.backward), []).append(term)
    return list(kinds.values())


def of_each_kind(terms: Iterable[Term]) -> list[Term]:
    """The first and last to do each arithmetic. What a replay shows of its form holds for those between."""
    chosen = (term for kind in by_kind(terms) for term in kind[:: max(1, len(kind) - 1)])
    return sorted(chosen, key=lambda term: term.backward.time)

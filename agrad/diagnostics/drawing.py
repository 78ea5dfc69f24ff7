"""`ag.draw`: which boxes and arrows stand for a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from agrad.engine.settings import check_count
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import MultiOutputNode, Node, Output
from agrad.tensors.core import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPS_LISTED = 6  # in the box that stands for the rest of a large graph


class Box(NamedTuple):
    kind: Literal["root", "op", "leaf", "rest"]
    title: str
    details: list[str]


def draw(
    tensor: Tensor,
    names: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
    *,
    max_nodes: int = 40,
) -> Figure:
    """A Matplotlib figure of the graph that computed `tensor`, from its leaves down.

    A notebook shows it; elsewhere, use `.savefig("graph.png")`. It needs the `plot` extra.
    Constants and tensors that require no grad are not part of a graph.

    Args:
        tensor: The root. Drawing runs nothing, and works before or after `backward()`.
        names: What to call tensors, as in `{"w": w}` or `model.named_parameters()`.
        max_nodes: Only so many nodes, the nearest to the root, get a box. One more box counts
            the rest by op.

    >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
    >>> ag.draw(np.sum(w * w), {"w": w}).savefig("graph.png")
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"draw() takes a tensor, such as the loss, not {type(tensor).__name__}.")
    if tensor._node is None:
        raise ValueError(
            "this tensor has no graph to draw. Compute it from a tensor with requires_grad=True, "
            "outside no_grad()."
        )
    check_count("max_nodes", max_nodes)
    boxes, arrows = _outline(_identity(tensor._node), _titles(names), max_nodes)

    from agrad.diagnostics.diagram import draw_diagram  # brings in Matplotlib and Graphviz

    return draw_diagram(boxes, arrows)


def _identity(node: Node) -> Node:
    """All versions of a leaf share a box."""
    return node.leaf if isinstance(node, Version) else node


def _titles(names: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> dict[Node, str]:
    titles = {}
    for pair in names.items() if isinstance(names, Mapping) else names:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Tensor)):
            raise TypeError(
                'names must pair each name with a tensor, as in {"w": w} or '
                "model.named_parameters()."
            )
        if (node := pair[1]._node) is not None:
            titles[_identity(node)] = str(pair[0])
    return titles


def _outline(
    root: Node, titles: dict[Node, str], max_nodes: int
) -> tuple[list[Box], list[tuple[int, int]]]:
    """The boxes, and the arrows between them by position, from an operand to its user."""
    nodes = _nearest_first(root)
    positions = {node: position for position, node in enumerate(nodes)}
    shown, rest = nodes[:max_nodes], nodes[max_nodes:]
    boxes = [_box(node, titles.get(node), node is root) for node in shown]
    arrows = [
        (min(positions[_identity(parent)], max_nodes), position)
        for position, node in enumerate(shown)
        for parent in node.parents
    ]
    if rest:
        boxes.append(_box_for_rest(rest))
        # A weight that every step of a loop reads would otherwise seem used by the last few only.
        read = {_identity(parent) for node in rest for parent in node.parents}
        arrows += [(position, max_nodes) for position, node in enumerate(shown) if node in read]
    return boxes, list(dict.fromkeys(arrows))


def _nearest_first(root: Node) -> list[Node]:
    """Every node. An op follows all its users, or arrows would circle through the rest's box."""
    users: Counter[Node] = Counter()
    unvisited = [root]
    while unvisited:
        for parent in map(_identity, unvisited.pop().parents):
            if not users[parent]:
                unvisited.append(parent)
            users[parent] += 1
    nodes = [root]
    for node in nodes:  # breadth first: it grows meanwhile
        for parent in map(_identity, node.parents):
            users[parent] -= 1
            if users[parent] == 0 or (users[parent] > 0 and isinstance(parent, Leaf)):
                users[parent] = 0
                nodes.append(parent)
    return nodes


def _box(node: Node, title: str | None, is_root: bool) -> Box:
    op = f"output {node.saved}" if isinstance(node, Output) else node.op.name
    details = [] if isinstance(node, MultiOutputNode) else [f"{node.shape} {node.dtype}"]
    if isinstance(node, Leaf):
        return Box("leaf", title or op, details)
    return Box("root" if is_root else "op", f"{title} = {op}" if title else op, details)


def _box_for_rest(nodes: list[Node]) -> Box:
    counts = Counter(node.op.name for node in nodes).most_common()
    details = [f"{count:,} {name}" for name, count in counts[:_OPS_LISTED]]
    if others := sum(count for _, count in counts[_OPS_LISTED:]):
        details.append(f"{others:,} of other ops")
    return Box("rest", f"{len(nodes):,} more node{'s' * (len(nodes) > 1)}", details)

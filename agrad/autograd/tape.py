"""The tape of a checkpoint: it writes a recipe for each op of the region. See Note [Checkpoints].

The tape knows a value by its array. One that it did not see being made, such as a weight, a random
draw or the result of another thread's op, is a constant that the recipes hold. So whatever the tape
misses costs memory, and never changes a gradient.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agrad.autograd.function import FunctionContext
from agrad.graph import costs
from agrad.graph.interpreter import Interpreter, interpreting
from agrad.graph.node import Node, Output
from agrad.graph.recipes import STASH, Dropped, Recipe, Ref, Region, refs_in
from agrad.graph.value import Value
from agrad.graph.views import held_array
from agrad.modes import MODE
from agrad.primitives.bound_rules import BoundRules
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op
from agrad.primitives.operands import as_read


class Tape(Interpreter):
    """Watches a region while it runs. `seal` then has its nodes drop what they saved."""

    def __init__(self, outer: Interpreter | None) -> None:
        super().__init__(None)
        around = outer if isinstance(outer, Tape) and not outer._sealed else None
        self._region: Region = Region(around._region if around else None)
        self._lineage = self._region.lineage()
        # By the id of an array. The weak reference also keeps writes out of it: see Note [Rows].
        self._refs: dict[int, tuple[weakref.ref[Any], Ref]] = around._refs if around else {}
        self._to_drop: list[tuple[Node, Dropped]] = []
        self._sealed: bool = False  # a task that was started in the region may outlive it

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        return self.run(op, args, lambda inputs: False)

    def run(self, op: Op, args: Sequence[Any], wants: Callable[[Sequence[Any]], bool]) -> Any:
        """Apply an op, and write its recipe if it is recorded or if `wants(inputs)`."""
        if self._sealed or isinstance(op, ConstantOp):
            return op.run(args)
        nodes, inputs = op.nodes_of(args), op.inputs_of(args)
        out, stash = op.evaluate(inputs)
        result = op.finish(args, nodes, inputs, out, stash)
        node = _node_of(result)
        if node is not None or wants(inputs):
            self._log(op, args, inputs, out, node)
        return result

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        if not can_tape():  # another interpreter runs inside the region, and must see the ops
            return run()
        with interpreting(_InsideFunction(self, args)):
            result = run()
        node = _node_of(result)
        if node is not None and isinstance(context := node.saved, FunctionContext):
            arrays, build = context._take_apart()
            self._drop_later(node, self.with_refs(arrays), build)
        return result

    def seal(self) -> None:
        """End the region."""
        self._sealed = True
        to_drop, self._to_drop, self._refs = self._to_drop, [], {}
        for node, dropped in to_drop:
            if node.saved is not None:  # else a call inside the region has freed it
                node.saved = dropped
        if (outer := self._region.outer) is not None:
            outer.cost += self._region.cost

    def with_refs(self, x: Any) -> Any:
        """`x`, with a ref in place of each array that a recipe makes."""
        kind = type(x)
        if kind is np.ndarray:
            known = self._refs.get(id(x))
            return known[1] if known is not None and known[0]() is x else x
        return kind([self.with_refs(item) for item in x]) if kind in (list, tuple) else x

    def _log(
        self, op: Op, args: Sequence[Any], inputs: Sequence[Any], out: Any, node: Node | None
    ) -> None:
        bound = node.op if node is not None and isinstance(node.op, BoundRules) else None
        saved: list[Any] = []
        if node is not None and bound is not None:
            saved = [node.saved] if bound.single else list(node.saved)
        # The node has its own copy of each plain array that it needs, and one copy is enough.
        copies = dict(zip(bound.values, saved, strict=False)) if bound else {}
        kept = [
            copies[index] if index in copies else as_read(arg, inputs[index])
            for index, arg in enumerate(args)
        ]
        recipe = Recipe(op.evaluate, self.with_refs(kept), self._region)
        self._region.cost += costs.OP + op.forward_cost(inputs)
        self._note_inputs(recipe.inputs)
        for position, array in enumerate(out if type(out) is tuple else (out,)):
            # A forward may give its operand back, which is then no easier to drop than it was.
            if not any(array is x for x in inputs):
                self._refs[id(array)] = weakref.ref(array), Ref(recipe, position)

        if node is not None and bound is not None and bound.frees:
            template = self.with_refs(saved)
            if bound.stash is not None:
                template[bound.stash] = Ref(recipe, STASH)
            self._drop_later(node, template[0] if bound.single else tuple(template))

    def _drop_later(
        self, node: Node, template: Any, build: Callable[[Any], Any] | None = None
    ) -> None:
        if not self._sealed and any(refs_in(template)):
            self._note_inputs(template)
            self._to_drop.append((node, Dropped(template, self._region, build)))

    def _note_inputs(self, template: Any) -> None:
        """Tell the recipes outside this region that it reads them."""
        if self._region.outer is None:
            return
        for recipe, position in refs_in(template):
            if recipe.region is not self._region:
                makers = recipe.region.lineage()
                entered = [region for region in self._lineage if region not in makers]
                if entered:
                    recipe.add_reader(entered[-1], position)


class _InsideFunction(Interpreter):
    """Lets the tape compute a `Function`'s values again without calling its forward again.

    Those ops are not recorded. One gets a recipe only if that holds no array but the Function's
    arguments, since a forward may loop for long over arrays that a plain run would not keep.
    """

    def __init__(self, tape: Tape, args: tuple[Any, ...]) -> None:
        super().__init__(tape)
        self._tape = tape
        self._arguments = [held_array(x) for x in args if isinstance(x, Value)]

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        return self._tape.run(op, args, lambda inputs: self._is_free(self._tape.with_refs(inputs)))

    def _is_free(self, x: Any) -> bool:
        if isinstance(x, np.ndarray):
            return x.size <= 1 or any(x is argument for argument in self._arguments)
        return type(x) not in (list, tuple) or all(map(self._is_free, x))


def can_tape() -> bool:
    """Whether a tape may take the ops. It passes none on, so no other interpreter may need them."""
    return isinstance(MODE.get().interpreter, Tape | _InsideFunction | None)


def _node_of(result: Any) -> Node | None:
    """The node that holds the saved values of an op or a `Function` with this result."""
    for output in result if isinstance(result, tuple) else (result,):
        if isinstance(output, Value) and (node := output._node) is not None:
            return node.first if type(node) is Output else node
    return None

"""The smallest interpreter that follows values: it logs ops, to run them again on other arrays."""

import numpy as np

import agrad as ag
from agrad.engine.backward.gradients import conform
from agrad.graph.interpreter import Interpreter, interpreting
from agrad.graph.value import wrap
from agrad.primitives.constant_op import ConstantOp, as_followed
from agrad.primitives.operands import unwrapped


class ValueRead(Exception):
    """A followed value left the world of ops."""


class ShapeFromValues(Exception):
    """An op, named by the message, whose result may have another shape another time."""


def mapped(function, x):
    """`x` with `function` applied to all that is in its lists and tuples."""
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(mapped(function, item) for item in x)
    return function(x)


def flat(x):
    return [leaf for item in x for leaf in flat(item)] if isinstance(x, list | tuple) else [x]


class Slot(int):
    """Stands for a followed array in the log."""


class Log(Interpreter):
    """Follows the inputs and all that comes from them, by the identity of their arrays."""

    follows_values = True

    def __init__(self, inputs, may_read=False):
        super().__init__(None)
        self.arrays, self.slots, self.steps = [], {}, []
        self.may_read = may_read
        self.add(inputs)

    def add(self, tensors):
        for array in unwrapped(flat(tensors)):
            self.slots[id(array)] = Slot(len(self.arrays))
            self.arrays.append(array)

    def follows(self, array):
        return id(array) in self.slots

    def read(self, tensor, what):
        if self.follows(tensor._array) and not self.may_read:
            raise ValueRead(what)

    def reference(self, x):
        """What the log keeps of an argument. A plain array is a constant, whatever it came from."""
        if isinstance(x, ag.Tensor):
            return self.slots.get(id(x._array), x._array)
        return x.copy("K") if isinstance(x, np.ndarray) else x

    def apply(self, op, args):
        references = mapped(self.reference, args)
        if not any(type(x) is Slot for x in flat(references)):
            return op.run(args)
        if op.shape_depends_on_values(args):
            raise ShapeFromValues(op.name)
        result = op.run(args)
        if isinstance(op, ConstantOp):
            result = as_followed(result)
        self.steps.append((op, references, np.geterr()))
        self.add(result)
        return result

    def replay(self, inputs, results):
        """The arrays that `results` would have had for other inputs."""
        arrays = list(inputs)

        def resolved(x):
            return arrays[x] if type(x) is Slot else x

        for op, references, errors in self.steps:
            with np.errstate(**errors):
                arrays += map(np.asarray, flat(op.evaluate(mapped(resolved, references))[0]))
        return [resolved(self.reference(result)) for result in results]

    def gradients(self, loss, leaves):
        """Run the rules on tensors, with every followed array that a node saved as one."""
        order, seen = [], set()

        def visit(node):
            if node not in seen:
                seen.add(node)
                for parent in node.parents:
                    visit(parent)
                order.append(node)

        visit(loss._node)
        grads = {loss._node: ag.ones((), loss.dtype)}
        for node in reversed(order):
            if node.parents:
                saved = node.saved if node.op.lift is None else node.op.lift(node, node.saved)
                saved = mapped(lambda x: wrap(x) if self.follows(x) else x, saved)
                for rule, parent in zip(node.op.rules, node.parents, strict=True):
                    with np.errstate(all="ignore"):
                        part = conform(rule(grads[node], saved), parent)
                        grads[parent] = grads[parent] + part if parent in grads else part
        return [grads[leaf._node] for leaf in leaves if leaf._node in grads]


def direct(function, arrays, requires_grad):
    """The results of `function(log, *tensors)`, under no interpreter."""
    results = function(Log([]), *tensors_of(arrays, requires_grad))
    return [x.numpy() if isinstance(x, ag.Tensor) else np.asarray(x) for x in flat(results)]


def replayed(function, logged_on, arrays, requires_grad, may_read=False):
    """The same results, from the ops that `function` applied to other arrays."""
    tensors = tensors_of(logged_on, requires_grad)
    log = Log(tensors, may_read)
    with interpreting(log):
        results = flat(function(log, *tensors))
    return [np.asarray(x) for x in log.replay(arrays, results)]


def tensors_of(arrays, requires_grad):
    return [ag.tensor(x, requires_grad=requires_grad and x.dtype.kind in "fc") for x in arrays]

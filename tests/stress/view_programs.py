"""Random NumPy programs of views and writes, which run on arrays and on tensors alike.

    program = generate(seed)
    program.function()(program.x)       # on NumPy: the answer
    ag.func.grad(program.function())    # or under any transform
    print(program.source)

A program is written one line at a time, and each line is run on NumPy at once, so that the next
knows the shapes. No line branches on a value, and indices and masks are constants.
"""

import random
from typing import NamedTuple

import numpy as np

import agrad as ag

NAMES = [f"v{number}" for number in range(6)]
SHAPES = [(12,), (3, 4), (4, 3), (2, 6), (2, 3, 2), (6, 2)]


class Program(NamedTuple):
    source: str  # defines `program(x)`, which gives a real scalar
    x: np.ndarray
    may_warn: bool  # it reads a view after a write that may have changed what that shows

    def function(self):
        scope = {"np": np, "checkpoint": ag.checkpoint, "weighted": weighted}
        exec(self.source, scope)
        return scope["program"]


def weighted(v):
    """A scalar in which each element of `v` has a weight of its own."""
    weights = np.cos(np.arange(1, v.size + 1)).reshape(v.shape)
    total = np.sum(v * (weights + v / 4))
    return np.real(total) + np.imag(total) / 2 if v.dtype.kind == "c" else total


def generate(seed):
    return _Writer(seed).program()


class _Variable:
    """An array that has, or had, a name."""

    def __init__(self, array, base=None):
        self.array, self.base, self.stale = array, base, False


class _Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.x = np.random.default_rng(seed).uniform(-1, 1, 12)
        self.scope = {"np": np, "weighted": weighted, "x": self.x.copy()}
        self.variables = {}
        self.lines, self.depth = [], 1
        self.careless = self.rng.random() < 0.2  # it reads stale views too
        self.may_warn = False
        self.target = None  # the array that the line in hand writes to

    def program(self):
        self.emit(f"{' = '.join(NAMES)} = None")
        self.emit("total = np.sum(x) / 8")
        self.new_root()
        self.statements(self.rng.randint(3, 14))
        for name in self.readable():
            self.emit(f"total = total + weighted({self.read(name)})")
        body = "\n".join(self.lines)
        return Program(f"def program(x):\n{body}\n    return total\n", self.x, self.may_warn)

    def statements(self, count):
        kinds = [self.new_root, self.new_view, self.write, self.use, self.delete, self.region]
        for kind in self.rng.choices(kinds, [1, 5, 8, 2, 1.5, 0.7], k=count):
            (kind if self.readable() else self.new_root)()

    def emit(self, line):
        self.lines.append("    " * self.depth + line)
        exec(line, self.scope)

    def evaluate(self, expression):
        return eval(expression, self.scope)

    def readable(self):
        return [name for name, v in self.variables.items() if self.careless or not v.stale]

    def read(self, name):
        self.may_warn |= self.variables[name].stale
        return name

    # Statements

    def new_root(self):
        rng, shape = self.rng, self.rng.choice(SHAPES)
        source = f"x.reshape({shape})"
        options = [f"{source} * 1.5", f"np.sin({source}.T)", f"np.zeros_like({source})"]
        options += [f"np.zeros_like(x).reshape({shape})", f"{source}.copy('F')"]
        options += [f"{source} * (1 - 0.5j)", f"(x * 0.5).reshape({shape})[::-1]"]
        if self.readable():
            shown = self.view(rng.choice(self.readable()))
            options += [f"{shown}.copy()", f"{shown}.flatten()", f"np.sin({shown})"]
        self.bind(rng.choice(options), None)

    def new_view(self):
        name = self.rng.choice(self.readable())
        self.bind(self.view(name, self.rng.choice([1, 1, 2, 3])), self.variables[name])

    def bind(self, expression, base):
        name = self.rng.choice(NAMES)
        self.emit(f"{name} = {expression}")
        array = self.scope[name]
        if base is not None and not np.shares_memory(array, base.array):
            base = None
        self.variables[name] = _Variable(array, base)

    def use(self):
        self.emit(f"total = total + weighted({self.view(self.rng.choice(self.readable()))})")

    def delete(self):
        name = self.rng.choice(list(self.variables))
        del self.variables[name]
        self.emit(f"del {name}")

    def region(self):
        function, indent = f"region{len(self.lines)}", "    " * self.depth
        self.lines += [f"{indent}def {function}():", f"{indent}    nonlocal total, {_ALL}"]
        self.depth += 1
        self.statements(self.rng.randint(1, 4))
        self.depth -= 1
        self.lines.append(f"{indent}checkpoint({function})")

    def write(self):
        rng = self.rng
        name = rng.choice(list(self.variables))
        variable = self.variables[name]
        # A write to the name itself starts from the base's values, so it may be stale.
        may_read = name in self.readable()
        target = self.view(name, rng.choice([0, 0, 1, 1, 2])) if may_read else name
        array = written = self.target = self.evaluate(target)
        operator, how = rng.choice(["+=", "-=", "*="]), rng.random()
        if how < 0.5:
            key = self.basic_key(array.shape) if how < 0.38 else self.array_key(array.shape)
            part = self.evaluate(f"{target}[{key}]")
            if isinstance(part, np.ndarray) and np.shares_memory(part, array):
                written = part
            if not may_read or rng.random() < 0.6:
                operator = "="
            else:
                self.read(name)
            line = f"{target}[{key}] {operator} {self.value(part)}"
        elif how < 0.65:
            whole = name if target == name else f"{target}[...]"
            line = f"{whole} {operator} {self.value(array)}"
        else:
            line = self.call_that_writes(target, array)
        self.emit(line)
        if np.shares_memory(written, variable.array):
            self.note_write(variable, written)

    def call_that_writes(self, target, array):
        rng, shape = self.rng, array.shape
        value, mask = self.value(array), self.mask(shape)
        match rng.randrange(9):
            case 0:
                return f"np.multiply({value}, {self.value(array)}, out={target})"
            case 1:
                value = f"{array.dtype.type(1).item()} * {value}"
                return f"np.sin({value}, out={target}, where={mask})"
            case 2:
                return f"np.copyto({target}, {value})"
            case 3:
                return f"np.copyto({target}, {value}, where={mask})"
            case 4 | 5:
                key = self.array_key(shape)
                part = self.evaluate(f"{target}[{key}]")
                ufunc = rng.choice(["add", "subtract"])
                return f"np.{ufunc}.at({target}, {key}, 1.0 * {self.value(part)})"
            case 6:
                places = [rng.randrange(array.size) for _ in range(2)]
                return f"np.put({target}, {places}, 1.0 * {self.value(array.flat[:2])})"
            case 7:
                return f"{target}.fill({self.value(array.flat[0])})"
        # The result has the other layout, which must not stay with the target.
        other = f"np.broadcast_to({value}, {shape}).copy('F')"
        return f"np.add({other}, 0.5, out={target})"

    def note_write(self, variable, written):
        for other in self.variables.values():
            other.stale |= np.shares_memory(other.array, written)
        while variable is not None:
            variable.stale, variable = False, variable.base

    # Expressions

    def view(self, name, steps=None):
        """An expression for what is usually a view of a variable. It has at least one axis."""
        expression = self.read(name) if steps != 0 else name
        for _ in range(self.rng.choice([0, 1, 1, 2]) if steps is None else steps):
            expression = self.view_step(expression, self.evaluate(expression))
        return expression

    def view_step(self, v, array):
        rng, shape = self.rng, array.shape
        axis = rng.randrange(array.ndim)
        if rng.random() < 0.4:
            sliced = f"{v}[{self.basic_key(shape)}]"
            return sliced if self.evaluate(sliced).ndim else v
        rows = rng.choice([n for n in range(1, array.size + 1) if not array.size % n])
        options = [f"{v}.T", f"{v}.reshape(-1)", f"{v}.reshape({rows}, -1)", f"{v}.ravel()"]
        options += [f"{v}.reshape({rows}, -1, order='F')", f"np.flip({v}, {axis})"]
        options += [f"np.moveaxis({v}, {axis}, 0)", f"{v}.conj()", f"{v}.real"]
        options += [f"np.expand_dims({v}, {axis})"] * (array.ndim < 4)
        options += [f"np.array_split({v}, 2, {axis})[{rng.randrange(2)}]"] * (shape[axis] > 1)
        options += [f"{v}.imag", f"{v}.real"] * 2 * (array.dtype.kind == "c")
        if array.ndim > 1:
            options += [f"np.unstack({v}, axis={axis})[-1]", f"np.rot90({v})", f"{v}.mT"]
            options += [f"{v}.squeeze()"] * (array.size > 1)
            options += [f"np.einsum('ii->i', {v})"] * 4 * (shape == (len(array),) * 2)
        return rng.choice(options)

    def basic_key(self, shape):
        rng, entries = self.rng, []
        count = rng.randint(1, len(shape))
        from_end = rng.random() < 0.25
        for length in shape[-count:] if from_end else shape[:count]:
            start = rng.randrange(length)
            stop = rng.randint(start + 1, length)
            options = [start, start - length, ":", f"{start}:{stop}", f"{start}::2", "::-1"]
            entries.append(str(rng.choice(options)))
        return ", ".join(["..."] * from_end + entries + ["None"] * (rng.random() < 0.05))

    def array_key(self, shape):
        if self.rng.random() < 0.3:
            return self.mask(shape)
        count = self.rng.randint(1, len(shape))
        places = [[self.rng.randrange(length) for _ in range(3)] for length in shape[:count]]
        return f"({', '.join(map(str, places))},)"

    def mask(self, shape):
        period = self.rng.randint(2, 4)
        return f"np.arange({np.prod(shape)}).reshape({shape}) % {period} == 0"

    def value(self, like):
        """An expression that can be written into `like`. Often it is a view, overlap and all."""
        rng, shape = self.rng, np.shape(like)
        if rng.random() < 0.1 or not self.readable():
            return repr(round(rng.uniform(-1, 1), 2))
        v = self.view(rng.choice(self.readable())) if rng.random() < 0.75 else "x"
        array = self.evaluate(v)
        if array.dtype.kind == "c" and like.dtype.kind != "c":
            v = f"{v}.imag"
        if array.shape != shape:
            size = int(np.prod(shape))
            if array.size >= size and rng.random() < 0.8:
                start = rng.randint(0, array.size - size)
                v = f"{v}.reshape(-1)[{start}:{start + size}].reshape({shape})"
            else:
                v = f"{v}[{', '.join(str(rng.randrange(n)) for n in array.shape)}]"
        if (top := np.abs(array).max()) > 1.5:  # finite differences need numbers of a usual size
            return f"({v} / {np.ceil(top)})"
        v = rng.choice([v, v, f"np.sin({v})", f"({v} * x[{rng.randrange(12)}])"])
        # Through a mask, or along one axis at another stride, NumPy reads what it has just written.
        array = self.evaluate(v)
        safe = np.shares_memory(like, self.target) and (
            like.ndim > 1 or like.strides == array.strides
        )
        return v if safe or not np.shares_memory(array, self.target) else f"{v}.copy()"


_ALL = ", ".join(NAMES)

"""The public ops, and the tables of them that end docs/operations.md.

`python -m tests.ops.catalog` writes those tables again.
"""

import inspect
import re
from pathlib import Path

import agrad as ag
from agrad.primitives.publishing import DISPATCH
from agrad.tensors.fallback import CONSTANT

PAGE = Path(__file__).parents[2] / "docs" / "operations.md"
MARK = "<!-- Generated from here on. To update: python -m tests.ops.catalog -->\n"
NAMESPACES = {"ag": ag, "ag.linalg": ag.linalg, "ag.fft": ag.fft, "ag.special": ag.special}


def public_ops(namespace):
    """Each op of a namespace with its names, its own first and then its aliases."""
    names = {}
    for name, value in sorted(vars(namespace).items()):
        home = getattr(implementation(value), "__module__", "")
        if is_op(value) and home.startswith("agrad.ops.") and not name.startswith("_"):
            names.setdefault(value, []).append(name)
    return {
        op: sorted(known, key=lambda name: name != getattr(op, "__name__", name))
        for op, known in names.items()
    }


def is_op(value):
    return inspect.isfunction(value) or value is ag.r_ or value is ag.c_


def implementation(value):
    # `ag.trace` is also the tracer, and stands in for the op.
    return ag.ops.linalg.products.trace if value is ag.trace else value


def notes(op):
    """The prose of a docstring, on one line."""
    text = inspect.getdoc(implementation(op)) or ""
    prose = re.split(r"^(?:>>>|[A-Z]\w+:$)", text, maxsplit=1, flags=re.MULTILINE)[0]
    prose = re.sub(r"^The ufunc `\w+`, differentiable\.| ?See Note \[.*?\]\.", "", prose)
    return " ".join(prose.split())


def table(title, namespace):
    lines = [f"### {title}", "", "| Function | Notes |", "|---|---|"]
    for op, names in sorted(public_ops(namespace).items(), key=lambda item: item[1]):
        spelled = ", ".join(f"`{name}`" for name in names)
        lines.append(f"| {spelled} | {cell(notes(op))} |")
    return "\n".join(lines)


def cell(text):
    """Text for a table, where a bar would end the cell and an angle bracket could open a tag."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts).replace("|", "\\|")


def generated():
    names = [f"{f.__module__}.{f.__name__}" for f in CONSTANT if f not in DISPATCH]
    plain = [f"`{name.replace('numpy', 'np')}`" for name in sorted(names)]
    sections = [
        *(table(f"`{title}`", namespace) for title, namespace in NAMESPACES.items()),
        "### NumPy functions with plain results\n\n" + ", ".join(plain) + ".",
    ]
    return "\n" + "\n\n".join(sections) + "\n"


def current_page():
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + generated()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")

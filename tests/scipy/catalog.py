"""The tables that end docs/scipy.md. `python -m tests.scipy.catalog` writes them again."""

import pkgutil

from agrad.scipy import stats
from agrad.tensors.scipy_advice import THROUGH_ARRAY_API
from tests.ops import catalog

PAGE = catalog.PAGE.with_name("scipy.md")
MARK = "<!-- Generated from here on. To update: python -m tests.scipy.catalog -->\n"
MODULES = ["linalg", "signal", "sparse.linalg", "integrate", "optimize"]


def functions():
    modules = {name: pkgutil.resolve_name(f"agrad.scipy.{name}") for name in MODULES}
    return {
        f"{home}.{name}": getattr(module, name)
        for home, module in modules.items()
        for name in module.__all__
    }


def spelled(names):
    return ", ".join(f"`{name}`" for name in names)


def constants(dist):
    """The arguments that have no gradient, each with the methods in question if not all."""
    by_method, groups = getattr(dist, "constants", {}), {}
    for name in dict.fromkeys(name for names in by_method.values() for name in names):
        methods = tuple(method for method in dist.methods if name in by_method[method])
        groups.setdefault(methods, []).append(name)
    return "; ".join(
        spelled(names) + f" in {spelled(methods)}" * (methods != dist.methods)
        for methods, names in groups.items()
    )


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def generated():
    distributions = {name: getattr(stats, name) for name in stats.__all__}
    sections = [
        table(
            "Distributions in `agrad.scipy.stats`",
            ["Distribution", "Methods", "No gradient for"],
            [[f"`{name}`", spelled(x.methods), constants(x)] for name, x in distributions.items()],
        ),
        table(
            "Functions in `agrad.scipy`",
            ["Function", "Notes"],
            [[f"`{name}`", catalog.cell(catalog.notes(x))] for name, x in functions().items()],
        ),
        table(
            "Through the array API",
            ["Module", "Names"],
            [[f"`{home}`", spelled(names.split())] for home, names in THROUGH_ARRAY_API.items()],
        ),
    ]
    return "\n" + "\n".join(sections)


def current_page():
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + generated()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")

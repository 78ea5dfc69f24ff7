"""A MkDocs hook that lets the site's search find a name as code spells it, such as `np.einsum`.

The search knows only headings and whole words, and its results are sections. So each row in the
tables of functions becomes an entry of its own, and every entry for a name is tagged with that
name's dotted spellings.
"""

import json
import re
from pathlib import Path
from typing import Any

# A table of functions follows a heading that ends in their namespace.
NAMESPACE = re.compile(r"### .*`(?:ag|agrad)((?:\.\w+)*)`$")
ROW = re.compile(r"\| (`[\w.]+`(?:, `\w+`)*) \|(.*)\|$")
INNER = ("agrad.diagnostics.", "agrad.tensors.")  # classes that users are given, and never name

_rows: dict[str, dict[str, Any]] = {}  # by location, so that a rebuild replaces them


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Give each row in a table of functions an anchor, and note an entry for it."""
    lines, namespace = [], None
    for line in markdown.split("\n"):
        if line.startswith("#"):
            heading = NAMESPACE.match(line)
            namespace = heading and f"agrad{heading[1]}"
        elif namespace and (row := ROW.match(line)):
            names = re.findall(r"[\w.]+", row[1])
            paths = [f"{namespace}.{name}" for name in names]
            location = f"{page.url}#{paths[0]}"
            _rows[location] = {
                "location": location,
                "title": ", ".join(names),
                "text": f"<p>{row[2].replace('`', '').strip()}</p>",
                "tags": [tag for path in paths for tag in [*spellings(path), original(path)]],
            }
            line = f'| <span id="{paths[0]}"></span>{line[2:]}'
        lines.append(line)
    return "\n".join(lines)


def on_post_build(config: Any) -> None:
    file = Path(config.site_dir, "search", "search_index.json")
    index = json.loads(file.read_text(encoding="utf-8"))
    entries = index["docs"]
    for entry in entries:
        anchor = entry["location"].partition("#")[2]
        if anchor.startswith("agrad.") and not anchor.startswith(INNER):  # of the API reference
            entry["tags"] = spellings(anchor)
    entries += _rows.values()
    for entry in entries:
        if entry.get("tags"):
            entry["boost"] = weight(entry["tags"][0])
    file.write_text(json.dumps(index), encoding="utf-8")


def weight(name: str) -> float:
    """A query is a prefix, so `ag.grad` fits `ag.gradient` too, and `ag.Tensor` its methods.

    The shorter name must win by enough to outweigh the search's own liking for rare words.
    """
    owner, last = name.split(".")[-2:]
    return min(1, (3 / len(last)) ** 3) / (20 if owner[0].isupper() else 1)


def spellings(path: str) -> list[str]:
    """For `agrad.optim.Adam`, `ag.optim.Adam` and `optim.Adam`."""
    parts = ["ag", *path.split(".")[1:]]
    found = [".".join(parts[start:]) for start in range(len(parts) - 1)]
    return [*found, f"F.{parts[-1]}"] if parts[-2] == "functional" else found


def original(path: str) -> str:
    """The name in NumPy or SciPy of one of our ops."""
    name = path.removeprefix("agrad.")
    if name.startswith("scipy."):
        return f"agrad.{name}"
    return f"scipy.{name}" if name.startswith("special.") else f"np.{name}"

"""Running the ```python blocks of a Markdown page."""

import ast
import asyncio
import inspect
import re
import sys
import types

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    with asyncio.Runner() as runner:
        for number, block in enumerate(BLOCK.findall(page.read_text(encoding="utf-8")), 1):
            name = f"{page.name}, block {number}"
            code = compile(block, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            result = eval(code, vars(module))
            if inspect.iscoroutine(result):
                runner.run(result)

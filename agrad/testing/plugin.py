"""Another name for the pytest plugin, `pytest_agrad`, which `pytest -p` accepts too."""

pytest_plugins = ["pytest_agrad"]

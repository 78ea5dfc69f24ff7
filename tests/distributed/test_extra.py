from tests.support import run_script


def test_without_dask_the_import_gives_a_command_that_installs_from_the_clone():
    result = run_script("import sys; sys.modules['distributed'] = None; import agrad.distributed")

    assert 'Run `pip install ".[distributed]"` in your copy' in result.stderr.splitlines()[-1]

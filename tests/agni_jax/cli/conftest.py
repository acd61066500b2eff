import shlex

import pytest

from agni_jax.cli import main
from tests.demo_data import NEW, NORMAL, get_fitted_detector


@pytest.fixture
def run_agni(tmp_path, monkeypatch, capsys):
    """Runs a command in a directory that contains normal.csv, new.csv and model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGNI_NO_CACHE", "1")
    NORMAL.to_csv("normal.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    get_fitted_detector("disent").save("model")

    def run(command, exit_code=0):
        try:
            returned = main(shlex.split(command))
        except SystemExit as error:
            returned = error.code
        captured = capsys.readouterr()
        assert returned == exit_code, captured.err
        return captured

    return run

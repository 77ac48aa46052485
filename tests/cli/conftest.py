import json
import sys
from types import SimpleNamespace

import pytest

from gpumarket.cli.main import main
from gpumarket.records.jsontext import dump_json


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command's own entry point, in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    for name, value in {"GPUMARKET_HOME": tmp_path / "home", "COLUMNS": 80, "GPUMARKET_DEBUG": 1}.items():
        monkeypatch.setenv(name, str(value))

    def run(*args, file=None):
        if file is not None:
            (tmp_path / "file.json").write_bytes(
                file if isinstance(file, bytes) else dump_json(file).encode()
            )
        monkeypatch.setattr(sys, "argv", ["gpumarket", *map(str, args)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        value = json.loads(out) if "--json" in args and out else None
        return SimpleNamespace(code=exited.value.code, out=out, err=err, json=value)

    return run

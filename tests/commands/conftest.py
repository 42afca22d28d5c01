import signal
import sys
from types import SimpleNamespace

import pytest

from stressmark.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command in this process, and return its exit code and what it printed."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["stressmark", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=printed.out, err=printed.err)

    handler = signal.getsignal(signal.SIGTERM)
    yield command
    signal.signal(signal.SIGTERM, handler)

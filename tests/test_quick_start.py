import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

from support.needs import ROOT, program
from support.s3 import free_ports


def script_of(page):
    """Its shell and Python blocks, in order."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return "\n".join(code if kind == "sh" else f"python -c {shlex.quote(code)}" for kind, code in blocks)


def test_the_quick_start_works_as_written_in_an_empty_folder(tmp_path):
    """`.ci/run` names an environment that holds nothing but the wheel and what it depends on."""
    program("curl")
    script = script_of((ROOT / "docs" / "quick-start.md").read_text())
    (port,) = free_ports(1)  # something else may listen on the usual one
    script = script.replace(" &\n", f" --port {port} &\n").replace(":8000", f":{port}")
    ours = {"PYTHONPATH", "RAY_ADDRESS", "OMP_NUM_THREADS"}
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["PATH"] = f"{os.environ.get('LIPRAY_INSTALLED_IN', sys.prefix)}/bin:{os.environ['PATH']}"
    with (output := tmp_path / "output").open("w") as file:
        (empty := tmp_path / "empty").mkdir()
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=empty, env=environment, stdout=file, process_group=0
        )
        try:
            assert shell.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)  # the server, if a later command failed

    demo, _, rest = output.read_text().partition("This model reads drawn faces only")
    assert int(re.search(r"(\d+)% of the words were read correctly", demo)[1]) >= 90
    promised = re.findall(r"# (\w{4} \w{4} \w{4})$", script, re.MULTILINE)
    assert re.findall(r"^(?:cats|dogs|hens) \w+ \w+", rest, re.MULTILINE) == promised != []
    assert len((empty / "rows.jsonl").read_text().splitlines()) == 240
    assert rest.splitlines()[-1].startswith("* v1")

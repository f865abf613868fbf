import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lipray.shards import holds
from lipray.shards.holds import Hold, hold
from lipray.storage import locate, publish


def others_in(folder, purpose="clean"):
    with hold(folder, purpose) as others:
        return [other.purpose for other in others]


def test_a_hold_lasts_as_long_as_its_block(storage):
    with hold(locate(storage), "read", "v1"):
        assert others_in(locate(storage)) == ["read"]
    assert others_in(locate(storage)) == []


def test_the_hold_of_a_killed_process_counts_for_nothing(tmp_path):
    code = (
        "import os, sys; from lipray.shards.holds import hold; from lipray.storage import locate\n"
        "with hold(locate(sys.argv[1]), 'extract'): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=False)
    assert len(list((tmp_path / "holds").iterdir())) == 1
    assert others_in(locate(tmp_path)) == []


def test_another_machines_hold_counts_until_it_lapses(tmp_path):
    note = locate(tmp_path / "holds/theirs.json")
    theirs = Hold(purpose="extract", version=None, host="elsewhere", pid_namespace="", pid=2**30)
    publish(note, theirs.model_dump_json().encode())
    assert others_in(locate(tmp_path)) == ["extract"]
    os.utime(note.path, (0, time.time() - holds.LAPSE_SECONDS - 5))
    assert others_in(locate(tmp_path)) == []


def test_a_live_hold_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(holds, "RENEW_SECONDS", 0.05)
    with hold(locate(tmp_path), "read"):
        (note,) = (tmp_path / "holds").glob("*.json")
        os.utime(note, (0, 0))
        while note.stat().st_mtime == 0:
            time.sleep(0.05)
        assert others_in(locate(tmp_path)) == ["read"]


def test_an_extraction_waits_for_a_cleaning_to_end(tmp_path):
    with ThreadPoolExecutor() as pool:
        with hold(locate(tmp_path), "clean"):
            extraction = pool.submit(others_in, locate(tmp_path), "extract")
            with pytest.raises(TimeoutError):
                extraction.result(timeout=0.3)
        assert extraction.result() == []

import io
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from lipray.cli import fetch
from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.errors import LiprayError
from support.corpora import grid_alignment

VIDEO = bytes(range(256)) * 40


def zipped(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removesuffix("?download=1").lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((name, start))
        if name not in self.server.files:
            return self.send_error(404)
        start *= self.server.resumes
        if not (body := self.server.files[name][start:]):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: self.server.hang_up_after])

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.resumes, server.hang_up_after = [], True, None
        server.files = {
            "s1.zip": zipped({"s1/bbaf3s.mpg": VIDEO, "s1/Thumbs.db": "", "__MACOSX/s1/._bbaf3s.mpg": ""}),
            "s2.zip": zipped({"s2/lgwz9n.mpg": VIDEO}),
            "alignments.zip": zipped(
                {
                    f"alignments/s{n}/{c}.align": grid_alignment(c)
                    for n, c in enumerate(["bbaf3s", "lgwz9n"], 1)
                }
            ),
        }
        url = f"http://127.0.0.1:{server.server_port}"
        server.fetch = lambda speakers="1": fetch.grid(tmp_path / "grid", speakers, url)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_what_is_fetched_is_a_corpus_and_is_not_fetched_twice(mirror, tmp_path):
    mirror.fetch("1")
    mirror.fetch("s1-s2")
    assert mirror.requests == [("s1.zip", 0), ("alignments.zip", 0), ("s2.zip", 0)]
    assert len(files_under(tmp_path)) == 4
    clips = list_clips(DataConfig(source=str(tmp_path / "grid"), format="grid", grid={"unit": "word"}))
    assert len([clip for clip in clips if clip.stamp]) == 12


@pytest.mark.parametrize("server_resumes", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(mirror, tmp_path, server_resumes):
    mirror.hang_up_after, mirror.resumes = 4000, server_resumes
    with pytest.raises(LiprayError, match="again to resume"):
        mirror.fetch()
    assert not (tmp_path / "grid/s1").exists()
    mirror.hang_up_after = None
    mirror.fetch()
    assert mirror.requests[1] == ("s1.zip", 4000)
    assert (tmp_path / "grid/s1/bbaf3s.mpg").read_bytes() == VIDEO


def test_a_download_that_was_whole_is_only_unpacked(mirror, tmp_path):
    (tmp_path / "grid").mkdir()
    (tmp_path / "grid/.s1.zip.part").write_bytes(mirror.files["s1.zip"])
    mirror.fetch()
    assert (tmp_path / "grid/s1/bbaf3s.mpg").read_bytes() == VIDEO


@pytest.mark.parametrize(
    "archive",
    [
        b"<html>Sign in</html>",
        zipped({"s1/bbaf3s.mpg": VIDEO}).replace(b"ABCD", b"abcd"),
        zipped({"s1/bbaf3s.mpg": bytes(21_000_000)}, zipfile.ZIP_DEFLATED),
        zipped({"readme.txt": "moved"}),
    ],
    ids=["page", "damaged", "swollen", "empty"],
)
def test_an_unsound_archive_is_refused_and_leaves_nothing(mirror, tmp_path, archive):
    mirror.files["s1.zip"] = archive
    with pytest.raises(LiprayError, match="no sound GRID archive"):
        mirror.fetch()
    assert files_under(tmp_path) == set()


def test_no_member_lands_outside_its_folder(mirror, tmp_path):
    mirror.files["s1.zip"] = zipped({"../../up.mpg": "", f"{tmp_path}/absolute.mpg": "", "../x.sh": ""})
    mirror.files["alignments.zip"] = zipped({"../../s1/up.align": "", "s1/../../out.align": ""})
    mirror.fetch()
    assert files_under(tmp_path) == {"grid/s1/up.mpg", "grid/s1/absolute.mpg", "grid/alignments/s1/up.align"}


def test_a_missing_archive_is_named(mirror):
    with pytest.raises(LiprayError, match=r"s3\.zip.* answered 404"):
        mirror.fetch("3")


def test_a_bucket_is_not_taken_for_a_folder(mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LiprayError, match="aws s3 sync"):
        fetch.grid(Path("s3://bucket/grid"), "1", f"http://127.0.0.1:{mirror.server_port}")


@pytest.mark.parametrize("speakers", ["21", "0", "1,35", "30-40", "two", "2-1"])
def test_an_unknown_speaker_is_refused_before_any_download(mirror, speakers):
    with pytest.raises(LiprayError, match="GRID has no video of"):
        mirror.fetch(speakers)
    assert mirror.requests == []

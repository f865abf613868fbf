import csv
import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.corpora.tables import COLUMNS, read_rows
from lipray.errors import LiprayError
from support.corpora import write
from support.properties import mangled, seeded

CELLS = st.text("a0é ,;|\t\n\"'\\=#\u2028", max_size=6)
ROW = dict(zip(COLUMNS, ["a.mp4", "hi, you", "val", "tom", "1.5", "1:02.5"], strict=True))
PIECES = [*(c.encode() for c in ',;"\n\r\0\\/~:.-9e[]{}٣²'), b"", b"\xff", b"null", b"\\ud800", b"\\u0000"]


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(file := io.StringIO(), rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def as_json_lines(rows):
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), store_schema=False)
    return file.getvalue()


WRITERS = {"m.csv": as_csv, "m.jsonl": as_json_lines, "m.parquet": as_parquet}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manifests")


@seeded(60)
@given(
    cells=st.lists(st.tuples(CELLS.filter(str.strip), *[CELLS] * 5), min_size=1, max_size=3),
    order=st.permutations(range(len(COLUMNS))),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_cells_come_back_from_every_kind_of_table(folder, cells, order, delimiter):
    rows = [{COLUMNS[column]: row[column] for column in order} for row in cells]
    files = {name: save(rows) for name, save in WRITERS.items()} | {"m.csv": as_csv(rows, delimiter)}
    for name, content in files.items():
        found = read_rows(str(write(folder / name, content)), ["path", "text"])
        assert [row[1:] for row in found] == [tuple(map(str.strip, row)) for row in cells]


@seeded(60)
@given(milliseconds=st.integers(1, 5 * 10**7), mark=st.sampled_from(".,"))
def test_a_time_reads_the_same_however_it_is_written(folder, milliseconds, mark):
    seconds, rest = divmod(milliseconds, 1000)
    hours, minutes = divmod(seconds // 60, 60)
    forms = [f"{seconds}", f"{seconds // 60}:{seconds % 60:02}", f"{hours}:{minutes:02}:{seconds % 60:02}"]
    rows = [
        {"path": f"{n}.mp4", "text": "hi", "end": f"{form}{mark}{rest:03}"} for n, form in enumerate(forms)
    ]
    clips = list_clips(DataConfig(source=str(write(folder / "m.csv", as_csv(rows)))))
    assert [clip.end for clip in clips] == [milliseconds / 1000] * 3


@pytest.mark.parametrize("name", WRITERS)
@seeded(150)
@given(data=st.data())
def test_a_mangled_manifest_gives_storable_clips_or_a_message(folder, name, data):
    path = write(folder / name, data.draw(mangled(WRITERS[name]([ROW]), PIECES)))
    with suppress(LiprayError):
        for clip in list_clips(DataConfig(source=str(path))):
            pa.array([clip.id, clip.text, clip.speaker])
            assert clip.end is None or clip.end > (clip.start or 0)

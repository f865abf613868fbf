import base64
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from lipray.evaluation.faces import face_strips
from lipray.evaluation.page import curve, marked, render
from lipray.evaluation.report import build_report
from support.evaluation import noise, outcome, trial


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += [name for name, _ in attributes]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("task", ["sentence", "word"])
def test_users_text_stays_text_and_the_page_needs_nothing_else(dataset, task):
    said, read, clip, speaker, model = (f"\"'><script>{number}</script>{{{{7*7}}}}" for number in range(5))
    clips = [outcome(said, read, id=clip, speaker=speaker), *(outcome(word, word) for word in "abcde")]
    ours = trial(clips, task, trained_on=dataset, model=model)
    page = Page(render(build_report(ours, dataset, "test", ours)))
    assert all(text in page.text for text in (said, read, clip, speaker, model))
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & set(page.attributes)
    assert (page.tags.count("h2"), page.tags.count("polyline")) == (7, 3)


def test_a_large_evaluation_gives_a_small_page(dataset):
    clips = [
        outcome(f"w{n % 1000}", f"w{n % 7}", id=f"clip{n}", speaker=f"s{n % 2000}") for n in range(25_000)
    ]
    report = build_report(trial(clips, "word", trained_on=dataset, epochs=1000), dataset, "test")
    html = render(report)
    assert len(html) < 400_000
    assert len(report.model_dump_json()) < 600_000
    assert "The JSON report has all 2,000." in Page(html).text


def test_only_the_differences_are_marked():
    assert marked("wer", "set red at two", "set bed at") == [
        ("set", False),
        ("red", True),
        ("at", False),
        ("two", True),
    ]


def test_a_curve_has_round_levels_and_rings_the_chosen_epoch():
    line = curve(
        [{"epoch": 1, "loss": 2.7}, {"epoch": 2, "loss": 0.75}, {"epoch": 3, "loss": 1.5}], 2, "loss"
    )
    assert [value for value, _ in line.ticks] == [0, 1, 2, 3]
    assert (line.chosen, line.points[-1]) == ((0.5, 0.25), (1, 0.5))
    assert curve([{"epoch": 1, "loss": 0}], 1, "loss").points == [(0, 0)]


def test_a_picture_shows_its_own_clip(dataset):
    strips = face_strips(dataset, "test", {"clip0009", "clip0019"})
    assert len(strips) == 2
    for clip, uri in strips.items():
        strip = np.array(Image.open(BytesIO(base64.b64decode(uri.partition(",")[2]))), float)
        assert np.abs(strip[:, :96] - noise(int(clip[4:]), frames=3)[0]).mean() < 3

"""The web page in a real Chromium. With LIPRAY_SCREENSHOTS set to a folder, it leaves pictures there."""

import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from lipray import Recognizer
from lipray.config.decode import DecodeConfig
from support.bundles import untrained_bundle
from support.needs import program
from support.serving import api_server, nobody, ready_crop, talking, video
from support.videos import placed, scaled, write_video

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
VOICES = """
    window.said = [];
    window.SpeechSynthesisUtterance = function (text) { this.text = text; };
    speechSynthesis.getVoices = () => [{ name: "cloud", default: true }, { name: "own", localService: true }];
    speechSynthesis.speak = ({ text, voice }) => said.push([text, voice.name]);
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    camera = write_video(
        tmp_path_factory.mktemp("camera") / "face.y4m", scaled(talking(), 2), codec="rawvideo"
    )
    fake = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        flags = [*OFFLINE, *fake, f"--use-file-for-fake-video-capture={camera}"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture(scope="module")
def reader():
    return Recognizer(
        untrained_bundle(decode=DecodeConfig(phrases=["cats love milk", "dogs want soup"])), "v1"
    )


@pytest.fixture
def opened(browser, request):
    @contextmanager
    def opened(reader, key=None, width=900):
        size = {"width": width, "height": 700}
        with api_server(reader, key) as (url, _), browser.new_context(viewport=size) as context:
            page, addresses, errors = context.new_page(), [], []
            page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
            page.on("pageerror", lambda error: errors.append(error))
            page.add_init_script(VOICES)
            page.goto(url)
            yield page
            if folder := os.environ.get("LIPRAY_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
        assert not errors
        assert all(address.startswith((url, "data:")) for address in addresses)

    return opened


def choose(page, content, name="talk.mp4"):
    with page.expect_file_chooser() as chooser:
        expect(page.locator("#choose")).to_be_visible()
        page.locator("#choose").press("Enter")
    chooser.value.set_files({"name": name, "mimeType": "video/mp4", "buffer": content})


def test_an_upload_is_shown_read_and_spoken_by_keyboard_at_phone_width(opened, reader):
    with opened(reader, width=340) as page:
        choose(page, video())
        words = page.locator(".words button")
        expect(words).to_have_count(3)
        expect(page.locator("#segments")).to_contain_text("Or: ")
        expect(page.locator("#mouth")).to_have_js_property("videoWidth", 96)
        page.evaluate("document.getElementById('video').playbackRate = 0")
        for word in (words.nth(2), words.nth(1)):
            word.press("Enter")
            expect(page.locator("[aria-current=true]")).to_have_text(word.inner_text())
        page.get_by_role("button", name="Speak it").press("Enter")
        assert page.evaluate("said") == [[" ".join(words.all_inner_texts()), "own"]]
        expect(page.locator("#segments .quiet").first).to_have_text("A guess")
        expect(page.locator("#segments")).not_to_contain_text("%")
        expect(page.locator("#vocabulary")).to_be_visible()
        expect(page.locator("#vocabulary")).to_have_text("cats love milk\ndogs want soup")
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_recording_is_read(opened, reader):
    with opened(reader) as page:
        page.get_by_role("button", name="Record").click()
        expect(page.locator("#camera")).to_have_js_property("videoWidth", 320)
        page.wait_for_timeout(2000)
        page.get_by_role("button", name="Stop and read").click()
        expect(page.locator(".words button").first).to_be_visible()
        expect(page.locator("#name")).to_have_text("Your recording")
        assert not page.evaluate("document.getElementById('camera').srcObject.active")


def test_a_missing_or_small_face_gets_advice(opened, reader):
    with opened(reader) as page:
        choose(page, video(nobody(10)))
        expect(page.get_by_role("alert")).to_contain_text("No face was found. Face the camera")
        choose(page, video(placed(scaled(talking(), 0.6), 160, 160, 30, 30)))
        expect(page.locator("#advice")).to_contain_text("Move closer")


def test_it_asks_for_the_key_and_a_dropped_files_name_and_labels_stay_text(opened):
    reader = Recognizer(untrained_bundle("word", (MARKUP, MARKUP + "2"), name=MARKUP), "v1")
    with opened(reader, key="sesame") as page:
        for key in ("wrong", "sesame"):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(
                page.get_by_text("That key is wrong" if key == "wrong" else "Choose a video")
            ).to_be_visible()
        dropped = page.evaluate_handle(
            "([bytes, name]) => { const t = new DataTransfer(); "
            "t.items.add(new File([new Uint8Array(bytes)], name)); return t; }",
            [list(ready_crop(2)), MARKUP],
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator(".words")).to_contain_text(MARKUP)
        expect(page.locator("#name")).to_have_text(MARKUP)
        expect(page.locator("#source")).to_be_hidden()  # no browser plays a .npy
        expect(page.locator("img")).to_have_count(0)

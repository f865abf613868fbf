// Whatever comes from the server or the user is set as text, and never as HTML.
const $ = (id) => document.getElementById(id);
const SMALL_FACE_PIXELS = 80;
const MAX_RECORDING_SECONDS = 60;
const CAMERA_ADVICE = "Face the camera in good light, with your whole face in the picture.";

let key = "";
let model, upload, recorder;
let spoken = "";
let timedWords = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function say(id, text) {
  $(id).textContent = text;
  $(id).hidden = !text && id !== "status"; // a screen reader follows only a status that stays in the page
}

const percent = (share) => (share < 0.01 ? "under 1%" : share > 0.99 ? "over 99%" : `${Math.round(100 * share)}%`);
const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

async function call(path, options = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers });
  const answer = await response.json();
  if (!response.ok) throw answer;
  return answer;
}

function complain(problem) {
  if (problem.status === 401) {
    $("unlock").hidden = false;
    $("key").focus();
    say("problem", key ? "That key is wrong." : "");
  } else if (problem.reason === "no_face") {
    say("problem", `No face was found. ${CAMERA_ADVICE} If you are far away, move closer.`);
  } else {
    say("problem", problem.detail ?? "The server did not answer. Check that it is running, and try again.");
  }
}

async function describeModel() {
  model = await call("v1/model");
  say("version", `Model: ${model.name} ${model.version}.`);
  const [ability, vocabulary] = [
    ["Only these phrases:", model.phrases?.join("\n")],
    ["Only sentences of this grammar:", model.grammar],
    ["Only these words:", model.words?.join(", ")],
    ["One of these at a time:", model.task === "word" && model.labels.join(", ")],
    ["Any words, spelled with these characters:", model.labels.join(" ").trim()],
  ].find(([, listed]) => listed);
  say("ability", ability);
  say("vocabulary", vocabulary);
  $("boundary-field").hidden = !model.needs_boundary;
  $("unlock").hidden = true;
  $("drop").hidden = $("about").hidden = false;
}

async function read(file) {
  upload?.abort();
  const { signal } = (upload = new AbortController());
  const body = new FormData();
  body.set("file", file, "video"); // its name stays on this device
  body.set("mouth", "true");
  if (model.needs_boundary) body.set("boundary", $("boundary").value);
  $("video").pause();
  $("result").hidden = true;
  say("problem", "");
  say("status", `Reading ${file.name}…`);
  try {
    if (file.size > model.max_upload_mb * 1e6) {
      throw { detail: `This file is past the limit of ${model.max_upload_mb} MB. Choose a smaller one.` };
    }
    show(file, await call("v1/predict", { method: "POST", body, signal }));
    await describeModel(); // it may have been promoted meanwhile
  } catch (problem) {
    if (signal.aborted) return;
    complain(problem);
  }
  say("status", "");
}

function show(file, result) {
  spoken = result.text;
  timedWords = [];
  $("segments").replaceChildren(...result.segments.map((each) => describe(each, result.segments.length > 1)));
  say("name", file.name);
  say("advice", advise(result));
  $("speak").disabled = !spoken;
  $("source").hidden = $("mouth").controls = $("result").hidden = false;
  load($("mouth"), new Blob([Uint8Array.from(atob(result.mouth), (c) => c.charCodeAt(0))], { type: "video/mp4" }));
  load($("video"), file);
  play(0);
}

function describe(segment, oneOfMany) {
  const line = element("p", "words");
  for (const word of segment.words.length ? segment.words : [segment]) {
    const button = element("button", segment.uncertain || word.confidence < 0.5 ? "doubtful" : "", word.text);
    button.title = segment.uncertain ? "A guess" : `Confidence ${percent(word.confidence)}`;
    button.onclick = () => play(word.start);
    timedWords.push({ ...word, button });
    line.append(button, " ");
  }
  // Confidence ranks what the model knows, and may be high for a guess at something that it does not.
  const { uncertain, confidence, alternatives } = segment;
  const facts = [oneOfMany && clock(segment.start), uncertain ? "A guess" : `Confidence ${percent(confidence)}`];
  const others = alternatives.map((other) => other.text + (uncertain ? "" : ` (${percent(other.confidence)})`));
  return element(
    "li", "", line,
    element("p", "quiet", facts.filter(Boolean).join(" · ")),
    element("p", "quiet", others.length ? `Or: ${others.join(", ")}` : ""),
  );
}

function advise({ face, text, uncertain }) {
  return [
    !text && "No speech was read.",
    text && uncertain && "The model is guessing. See below what it can read.",
    face.faces && face.face_pixels < SMALL_FACE_PIXELS &&
      `The face is small, ${Math.round(face.face_pixels)} pixels wide. Move closer to the camera.`,
    face.faces && face.tracked_share < 0.8 && `The face was out of view some of the time. ${CAMERA_ADVICE}`,
    face.faces > 1 && `There are ${face.faces} faces; the mouth above is the one that was read.`,
  ].filter(Boolean).join(" ");
}

// The mouth follows the video or, where the browser cannot play that, leads by itself.
const leader = () => ($("source").hidden ? $("mouth") : $("video"));

function load(video, blob) {
  URL.revokeObjectURL(video.src);
  video.src = URL.createObjectURL(blob);
}

function play(seconds) {
  leader().currentTime = seconds;
  leader().play().catch(() => {}); // a browser may wait for a tap
}

function keepTime() {
  const { currentTime: now, paused, playbackRate } = leader();
  const mouth = $("mouth");
  if (mouth !== leader() && mouth.readyState && !mouth.seeking) {
    const target = Math.min(now, mouth.duration);
    if (Math.abs(mouth.currentTime - target) > (paused ? 0.02 : 0.12)) mouth.currentTime = target;
    mouth.playbackRate = playbackRate;
    if (paused) mouth.pause();
    else if (mouth.paused && now < mouth.duration - 0.12) mouth.play().catch(() => {});
  }
  for (const { start, end, button } of timedWords) {
    const current = String(start <= now + 0.001 && now + 0.001 < end);
    if (button.ariaCurrent !== current) button.ariaCurrent = current;
  }
  requestAnimationFrame(keepTime);
}

async function record() {
  if (recorder?.state === "recording") return recorder.stop();
  say("problem", "");
  if (!navigator.mediaDevices) {
    return say("problem", "A browser records only over HTTPS or on localhost. Choose a video instead.");
  }
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user" } });
  } catch {
    return say("problem", "The camera could not be opened. Allow this page to use it, or choose a video.");
  }
  if (recorder?.state === "recording") return stream.getTracks().forEach((track) => track.stop()); // a double click
  recorder = new MediaRecorder(stream, { videoBitsPerSecond: 2_500_000 });
  const timer = setTimeout(record, 1000 * Math.min(MAX_RECORDING_SECONDS, model.max_upload_seconds - 1));
  recorder.ondataavailable = ({ data }) => {
    clearTimeout(timer);
    stream.getTracks().forEach((track) => track.stop());
    $("camera").hidden = true;
    say("record", "Record");
    read(new File([data], "Your recording", { type: data.type }));
  };
  recorder.start();
  Object.assign($("camera"), { srcObject: stream, hidden: false });
  say("record", "Stop and read");
  say("status", `Recording. ${CAMERA_ADVICE}`);
}

function speak() {
  // Other voices would send the text to their maker.
  const voices = window.speechSynthesis?.getVoices().filter((voice) => voice.localService) ?? [];
  const voice = voices.find((each) => each.default) ?? voices.find((each) => each.lang === navigator.language) ?? voices[0];
  say("voice", voice ? "" : "This device has no voice of its own.");
  if (!voice) return;
  speechSynthesis.cancel();
  speechSynthesis.speak(Object.assign(new SpeechSynthesisUtterance(spoken), { voice }));
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  say("problem", "");
  describeModel().then(() => $("choose").focus(), complain);
};
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) read(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
$("video").onerror = $("video").onloadeddata = () => {
  if ($("video").videoWidth) return;
  $("video").pause();
  $("source").hidden = $("mouth").controls = true;
  play(0);
};
$("record").onclick = record;
$("speak").onclick = speak;
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop" && model && event.dataTransfer.files.length) read(event.dataTransfer.files[0]);
};

window.speechSynthesis?.getVoices(); // the first call starts them loading
keepTime();
describeModel().catch(complain);

// The page's state, and what the user can do to it.

import * as api from "./api.js";
import { tidied } from "./boxes.js";
import { $ } from "./dom.js";
import { Stage } from "./stage.js";
import * as storage from "./storage.js";
import { complain, render } from "./view.js";

// A photo is {name, file, corrections: a Map from text to box}. Once the server has read it, it
// also has an id, a width, a height and a preview.
const state = {
  photos: [],
  photo: null,
  text: "",
  answer: null,
  hint: "", // Why there is no answer.
  draft: null, // A box that was drawn before its text was typed.
  isDrawing: false,
  isBusy: false,
  isZipping: false,

  get correction() {
    return this.draft ?? this.photo?.corrections.get(this.text);
  },
  get isCorrected() {
    return Boolean(this.correction);
  },
  get box() {
    return this.isDrawing ? null : (this.correction ?? this.answer?.box);
  },
  get hasWords() {
    return /[\p{L}\p{N}]/u.test(this.text);
  },
  get canKeep() {
    const isSeveral = this.answer?.objects.length > 1; // A correction holds one box.
    const isNew = this.draft || !(this.isCorrected || this.isBusy || isSeveral);
    return Boolean(this.box && this.hasWords && isNew);
  },
};

const stage = new Stage($("#stage"), edit);
const update = () => render(state, { open, edit, remove }, stage);
const corrected = () => state.photos.filter((photo) => photo.corrections.size);

/** Bring the answer up to date. One request is out at a time, and a stale reply is dropped. */
async function refresh() {
  if (state.isBusy) return update();
  state.isBusy = true;
  for (let isStale = true; isStale; ) {
    update();
    const { photo, text } = state;
    let [answer, hint] = [null, ""];
    try {
      if (photo && !photo.id) await read(photo);
      if (photo && photo === state.photo && state.hasWords) answer = await api.ground(photo, text);
    } catch (error) {
      hint = error.message;
    }
    isStale = photo !== state.photo || text !== state.text;
    if (!isStale) Object.assign(state, { answer, hint });
  }
  state.isBusy = false;
  update();
}

async function read(photo) {
  try {
    const details = await api.upload(photo);
    const twin = state.photos.find((other) => other.id === details.id);
    if (twin) return drop(photo, twin);
    // A copy, which still downloads after the file on the disk is moved or changed.
    Object.assign(photo, details, { file: new Blob([await photo.file.arrayBuffer()]) });
    update();
  } catch (error) {
    if (![413, 422].includes(error.status)) throw error;
    complain(error.status === 413 ? `${photo.name}: ${error.message}` : error.message);
    drop(photo);
  }
}

function drop(photo, instead) {
  const index = state.photos.indexOf(photo);
  state.photos.splice(index, 1);
  if (photo === state.photo) open(instead ?? state.photos[index] ?? state.photos.at(-1) ?? null);
}

function add(files) {
  const photos = Array.from(files, (file) => ({ name: file.name, file, corrections: new Map() }));
  if (!photos.length) return;
  complain("");
  state.photos.push(...photos);
  open(photos[0]);
  $("#text").focus();
}

function open(photo, text = state.text) {
  if (text !== state.text) $("#text").value = text;
  Object.assign(state, { photo, text, answer: null, hint: "", draft: null, isDrawing: false });
  refresh();
}

function edit(box) {
  const { photo, text } = state;
  state.isDrawing = false;
  state.draft = state.hasWords ? null : tidied(box, photo);
  if (state.hasWords) {
    photo.corrections.set(text, tidied(box, photo));
    save(photo);
  }
  update();
}

function remove(photo, text) {
  photo.corrections.delete(text);
  save(photo);
  update();
}

function save(photo) {
  storage.save(photo).catch(() => {
    complain("This browser cannot keep your corrections. Download them before you leave.");
    window.onbeforeunload = () => (corrected().length ? true : undefined);
  });
}

async function download() {
  state.isZipping = true;
  update();
  try {
    const href = URL.createObjectURL(await api.zip(corrected()));
    Object.assign(document.createElement("a"), { href, download: "corrections.zip" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    complain(error.message);
  }
  state.isZipping = false;
  update();
}

$("#text").oninput = ({ target }) => {
  state.text = target.value.trim();
  refresh();
};
$("#question").onsubmit = (event) => {
  event.preventDefault();
  if (state.draft && state.canKeep) edit(state.draft);
  else refresh();
};
$("#corners").onchange = () => {
  const box = Array.from($("#corners").elements, (input) => input.valueAsNumber);
  if (box[0] < box[2] && box[1] < box[3]) edit(box); // Or else the other corner is yet to come.
};
$("#keep").onclick = () => edit(state.box);
$("#redraw").onclick = () => {
  state.isDrawing = true;
  update();
  $("#stage").scrollIntoView({ block: "nearest" });
};
$("#download").onclick = download;
$("#clear").onclick = () => {
  if (!confirm("Remove all the corrections from this browser?")) return;
  for (const photo of corrected()) {
    photo.corrections.clear();
    save(photo);
  }
  update();
};
$("#problem button").onclick = () => complain("");

for (const button of document.querySelectorAll(".choose")) {
  button.onclick = () => $("#files").click();
}
for (const button of $("#samples").querySelectorAll("button")) {
  const { src } = $("img", button);
  button.onclick = () => api.sample(src).then((file) => add([file]), (x) => complain(x.message));
}
$("#files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
document.onpaste = (event) => {
  if (event.clipboardData.files.length) event.preventDefault();
  add(event.clipboardData.files);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};

api.health().then(({ model, backend }) => ($("#model").textContent = `${model} · ${backend}`));
state.text = $("#text").value.trim();
state.photos.unshift(...(await storage.restore().catch(() => [])));
const [last] = state.photos.slice(-1);
if (state.photo || !last) update();
else open(last, [...last.corrections.keys()].at(-1));

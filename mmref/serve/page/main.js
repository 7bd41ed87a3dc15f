// Starts the page, and joins its controls to the editor.

import * as api from "./api.js";
import { tidied } from "./boxes.js";
import { BrowserStore } from "./browser-store.js";
import { $ } from "./dom.js";
import { Editor } from "./editor.js";
import { chosen, dropped } from "./files.js";
import { FolderStore } from "./folder-store.js";
import { listenToKeys } from "./keys.js";
import { Overview } from "./overview.js";
import { discardUnreviewed, runOrStop, startReview } from "./review.js";
import { Stage } from "./stage.js";
import { Strip } from "./strip.js";
import { download, take } from "./transfer.js";
import { render, SAMPLES } from "./view.js";

const [folder, health] = await Promise.all([api.call("GET", "folder"), api.call("GET", "health")]);
const store = folder ? new FolderStore(folder) : await BrowserStore.open();
const editor = new Editor(store, show);
const overview = new Overview(editor);
const stage = new Stage($("#stage"), editor);
const strip = new Strip($("#strip"), store, goTo);

document.body.className = folder ? "folder" : "browser";
document.title = folder ? `${folder.name} · mmref` : "mmref";
$("#model").textContent = [folder?.name, health.model, health.backend].filter(Boolean).join(" · ");

function show() {
  overview.noteOpenPhoto();
  render(editor, overview);
  stage.show();
  strip.show(editor.photos, editor.photo, (name) => ({
    count: 0,
    ...overview.counts.get(name),
    hasDraft: Boolean(editor.browser.get(`draft/${name}`)),
  }));
}

/** In a review digits pick answers, and on a phone the keyboard would cover the photo. */
function focusText() {
  if (editor.review) document.activeElement.blur();
  else if (matchMedia("(pointer: fine)").matches) $("#text").focus({ preventScroll: true });
}

function goTo(photo) {
  editor.review = null;
  return editor.go(photo);
}

function nextUnlabelled() {
  const { photos, photo } = editor;
  const place = photos.indexOf(photo) + 1;
  const next = [...photos.slice(place), ...photos.slice(0, place)].find(
    (x) => !overview.counts.get(x)?.count,
  );
  if (next !== undefined) goTo(next);
}

async function removePhoto() {
  const { photo, photos } = editor;
  await store.remove(photo);
  editor.model.forget(photo);
  editor.photos = await store.photos();
  await editor.go(editor.photos[Math.min(photos.indexOf(photo), editor.photos.length - 1)] ?? null);
  editor.browser.set(`draft/${photo}`, null);
}

function add(files) {
  editor.doing(async () => {
    await take(editor, await files);
    focusText();
    await editor.labels.whenSaved();
    await overview.refresh();
  });
}

function setOption(name, value) {
  editor.options[name] = value;
  if (editor.options.masks && editor.label) editor.outline(editor.label);
  editor.update();
}

editor.onReviewed = () => editor.doing(() => startReview(editor));
listenToKeys(editor, nextUnlabelled);

const clicks = {
  "#keep": () => editor.keep(),
  "#not-there": () => editor.notThere(),
  "#again": () => editor.keepAndDescribeAgain(),
  "#undo": () => editor.undo(),
  "#redo": () => editor.redo(),
  "#previous": () => editor.step(-1),
  "#next": () => editor.step(1),
  "#unlabelled": nextUnlabelled,
  "#remove-photo": () => editor.doing(removePhoto),
  "#review": () => (editor.review ? editor.escape() : editor.doing(() => startReview(editor))),
  "#discard": () => editor.doing(() => discardUnreviewed(editor, overview)),
  "#run": () => editor.doing(() => runOrStop(editor, overview, $("#list").value)),
  "#download": () => editor.doing(() => download(editor)),
  ".choose": () => $("#files").click(),
  "button[data-tool]": ({ dataset: { tool } }) => {
    editor.tool = editor.tool === tool ? "" : tool;
    editor.update();
  },
};
/** Whether the second half of a double click would act on something that nobody has seen yet. */
const isBlind = ({ id }) =>
  ["remove-photo", "review", "run"].includes(id) ||
  (editor.review && ["keep", "not-there"].includes(id));
for (const [selector, action] of Object.entries(clicks)) {
  for (const button of document.querySelectorAll(selector)) {
    button.onclick = ({ detail }) => (detail < 2 || !isBlind(button)) && action(button);
  }
}
document.onclick = ({ detail, target }) => {
  if (detail && target.closest("button, #stage, [type=checkbox]")) focusText();
  if (target.closest("#labels .open, #review, #unlabelled")) scrollTo(0, 0); // Back to the photo.
};

$("#text").oninput = ({ target }) => editor.type(target.value);
$("#use-masks").onchange = ({ target }) => setOption("masks", target.checked);
$("#show-heat").onchange = ({ target }) => setOption("heat", target.checked);
$("#find-all").onchange = ({ target }) => setOption("findAll", target.checked);
$("#list").value = editor.browser.get("list") ?? "";
$("#list").oninput = ({ target }) => editor.browser.set("list", target.value);
$("#place").onchange = ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  const photo =
    editor.photos[wanted - 1] ?? editor.photos.find((name) => name.toLowerCase().includes(wanted));
  target.blur();
  if (photo === undefined) editor.complain(`No photo has the number or name “${wanted}”.`);
  else goTo(photo);
  focusText();
};
$("#corners").onchange = () => {
  const box = Array.from($("#corners").elements, (input) => input.valueAsNumber);
  if (!(box[0] < box[2] && box[1] < box[3])) return; // The other corner is yet to come.
  if (editor.objects.length) editor.reshape(editor.active, tidied(box, editor.shown), "corners");
  else editor.draw(tidied(box, editor.shown));
};
$("#files").onchange = ({ target }) => {
  if (target.files.length) add(chosen(target.files));
  target.value = "";
};
document.onpaste = (event) => {
  if (!event.clipboardData.files.length) return;
  event.preventDefault();
  add(chosen(event.clipboardData.files));
};
document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", event.type === "dragover");
      if (event.type === "drop") add(dropped(event.dataTransfer));
    };
window.onbeforeunload = () => (editor.labels.outbox.length ? true : undefined);

editor.typed = $("#text").value;
await editor.doing(async () => {
  if (!folder) {
    await store.takeOldCorrections();
    for (const name of (await store.photos()).length ? [] : SAMPLES.keys()) {
      await store.add(name, await (await api.send("GET", `samples/${name}`)).blob());
    }
  }
  await overview.refresh();
  await editor.resume();
  focusText();
});

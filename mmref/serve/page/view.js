// Shows the state. What users wrote is only ever set as text, which the page's policy enforces.

import { describe, tidied } from "./boxes.js";
import { $, fill } from "./dom.js";

const thumbnails = new WeakMap();

export function complain(message) {
  $("#problem").hidden = !message;
  $("#problem p").textContent = message;
}

export function render(state, actions, stage) {
  const { photo, answer, box, isCorrected } = state;
  const isOpen = Boolean(photo?.id);
  $("main").ariaBusy = state.isBusy;
  $("#welcome").hidden = Boolean(photo);
  $("#tools").hidden = !photo;
  const status = statusOf(state);
  if ($("#status").textContent !== status) $("#status").textContent = status;
  stage.show({ photo: isOpen ? photo : null, answer, box, isCorrected });

  $("#corners").disabled = !isOpen;
  $("#corners").querySelectorAll("input").forEach((input, edge) => {
    if (box) input.value = tidied(box, photo)[edge];
    else input.value = "";
  });
  $("#keep").disabled = !state.canKeep;
  $("#redraw").disabled = !box;
  renderPhotos(state, actions);
  renderAnswers(state, actions);
  renderCorrections(state, actions);
}

function statusOf({ photo, text, answer, hint, draft, isDrawing, isCorrected }) {
  if (!photo) return text ? "Now add a photo." : "";
  if (!photo.id) return hint || `Reading ${photo.name}…`;
  if (isDrawing) return "Drag on the photo to draw the box.";
  if (draft) return "Describe what is in your box, then press Enter to keep it.";
  if (isCorrected) return "Your box is kept as a correction.";
  if (!text) return "Describe one thing in the photo.";
  if (!answer) return hint;
  const unknown = answer.unknown_words ? ` Unknown words: ${answer.unknown_words.join(", ")}.` : "";
  if (!answer.box) {
    const guess = answer.candidates.length ? "take a guess under Answers or " : "";
    return `Not there. If it is, ${guess}draw its box.${unknown}`;
  }
  if (answer.objects.length > 1) return `${answer.objects.length} objects match.${unknown}`;
  return `The best match scores ${answer.score.toFixed(2)}.${unknown}`;
}

function renderPhotos(state, actions) {
  fill($("#photos"), "#photo-item", state.photos, (item, photo) => {
    const image = $("img", item);
    if (!thumbnails.has(photo)) thumbnails.set(photo, URL.createObjectURL(photo.file));
    const source = photo.preview ?? thumbnails.get(photo);
    if (image.src !== source) Object.assign(image, { src: source, hidden: false });
    image.onerror = () => (image.hidden = true); // Its name shows until the server has read it.
    $("span", item).textContent = photo.name;
    Object.assign($("button", item), {
      title: photo.name,
      ariaCurrent: photo === state.photo,
      onclick: () => actions.open(photo),
    });
  });
}

function renderAnswers({ answer }, actions) {
  const candidates = answer?.candidates ?? [];
  fill($("#answers"), "#answer-item", candidates, (item, { box, score }, index) => {
    item.style.setProperty("--score", `${100 * score}%`);
    item.classList.toggle("meant", index < answer.objects.length);
    $("b", item).textContent = index + 1;
    $(".place", item).textContent = describe(box);
    $(".score", item).textContent = score.toFixed(2);
    Object.assign($("button", item), {
      ariaLabel: `Take answer ${index + 1}: ${describe(box)}, score ${score.toFixed(2)}`,
      onclick: () => actions.edit(box),
    });
  });
}

function renderCorrections(state, actions) {
  const rows = state.photos.flatMap((photo) =>
    Array.from(photo.corrections, ([text, box]) => ({ photo, text, box })));
  fill($("#corrections"), "#correction-item", rows.reverse(), (item, { photo, text, box }) => {
    $("bdi", item).textContent = text;
    $("small", item).textContent = `${describe(box)} · ${photo.name}`;
    Object.assign($(".open", item), { title: text, onclick: () => actions.open(photo, text) });
    Object.assign($(".remove", item), {
      ariaLabel: `Remove ${text}`,
      onclick: () => actions.remove(photo, text),
    });
  });
  $("#count").textContent = rows.length || "";
  $("#download").disabled = !rows.length || state.isZipping;
  $("#clear").hidden = rows.length < 2;
}

// Shows the state. What users wrote is only ever set as text, which the page's policy enforces.

import { describe, isSameObject } from "./boxes.js";
import { $, fill } from "./dom.js";
import { counted, faultOf } from "./words.js";

export const SAMPLES = new Map([
  ["coffee.jpg", ["the cup", "the spoon", "the saucer under the cup", "the coffee in the cup"]],
  [
    "astronaut.jpg",
    ["the woman", "the helmet", "the flag on the left", "the model of a space shuttle"],
  ],
]);
const DOUBLE_CLICK_MS = 500;

let lastDeleted = -Infinity;

/** Only if it differs, so that a screen reader does not say it again. */
function write(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

export function render(editor, overview) {
  const { photo, photos, labels, message, typed, shown, review } = editor;
  if ($("#text").value !== typed) $("#text").value = typed;
  $("main").ariaBusy = editor.isBusy;
  $("main").classList.toggle("stale", !editor.isAnswered);
  $("#welcome").hidden = photo !== null;
  for (const part of ["#tools", "nav", "#strip"]) $(part).hidden = photo === null;
  write(
    "#caption",
    review
      ? `Review, least sure first: ${review.place + 1} of ${review.queue.length}`
      : editor.label
        ? "This label's text"
        : "What should it find?",
  );
  write("#status", message && !message.isProblem ? message.text : statusOf(editor));
  const isTooLong = faultOf(editor.text).includes("Shorten");
  const waiting =
    labels.trouble && `${overview.trouble || labels.trouble} Your changes wait in this tab.`;
  const problem =
    (message?.isProblem && message.text) ||
    (isTooLong && faultOf(editor.text)) ||
    waiting ||
    overview.trouble ||
    editor.failure;
  $("#problem").hidden = !problem;
  write("#problem", problem || "");
  write("#saved", labels.trouble ? "Not saved" : labels.outbox.length ? "Saving…" : "Saved");
  $("#saved").classList.toggle("unsaved", Boolean(labels.trouble));
  $("#undo").disabled = !labels.done.length && !editor.draft;
  $("#redo").disabled = !labels.undone.length;

  const place = photos.indexOf(photo);
  if (document.activeElement !== $("#place")) $("#place").value = place + 1;
  write("#total", `of ${photos.length.toLocaleString("en")}`);
  write("#name", photo ?? "");
  $("#previous").disabled = review ? !review.place : place <= 0;
  $("#next").disabled = !review && place === photos.length - 1;
  $("#remove-photo").disabled = Boolean(editor.all.length) || !(shown || editor.failure);
  renderTools(editor);
  renderSentences(editor);
  renderAnswers(editor);
  renderLabels(editor);
  renderProgress(editor, overview);
}

function statusOf(editor) {
  const { photo, shown, failure, tool, label, draft, namesake, question, answer, objects } = editor;
  if (!shown) return photo === null || failure ? "" : `Reading ${photo}…`;
  if (tool === "draw" || tool === "redraw") return "Drag on the photo to draw the box.";
  if (tool === "add") return "Draw or pick each further object, then press Keep.";
  if (tool) return "Drag inside the box to correct its mask.";
  const found = objects.length ? counted(objects.length, "object") : "not there";
  if (label?.doubt != null)
    return `The model's answer: ${found}, doubt ${label.doubt.toFixed(2)}. Keep or correct it.`;
  if ((label || draft) && namesake) return "Another label of this photo has the same words.";
  if (label) return `Saved: ${found}. Keep finishes this label.`;
  if (draft) return "Describe what is in your box.";
  if (namesake) return `Already labelled: ${found}.`;
  if (!question) return "Describe something in the photo, or draw its box first.";
  if (answer?.question.photo !== photo) return "Looking…";
  if (answer.problem) return answer.problem;
  const unknown = answer.unknown_words ? ` Unknown words: ${answer.unknown_words.join(", ")}.` : "";
  if (!answer.count) return `Not there. If it is, pick a guess or draw its box.${unknown}`;
  if (answer.count > 1) return `${answer.count} objects match.${unknown}`;
  return `The best match scores ${answer.score.toFixed(2)}.${unknown}`;
}

function renderTools({
  shown,
  tool,
  objects,
  active,
  label,
  chosen,
  question,
  options,
  isChangeable,
}) {
  const hasMask = options.masks || objects.some(({ mask }) => mask);
  for (const button of document.querySelectorAll("button[data-tool]")) {
    button.ariaPressed = button.dataset.tool === tool;
    button.disabled = !shown || (button.dataset.tool !== "draw" && !objects.length);
  }
  $("[data-tool=redraw]").hidden = !label?.objects.length;
  $("[data-tool=draw]").hidden = Boolean(label?.objects.length);
  $("#brushes").hidden = !hasMask;
  $("#keep").disabled = !question && !label;
  $("#not-there").disabled = !question;
  $("#again").disabled = !objects.length || !question;
  $("#use-masks").checked = options.masks;
  $("#show-heat").checked = options.heat;
  $("#find-all").checked = options.findAll;
  $("#corners").disabled = !shown || !isChangeable;
  if ($("#corners").contains(document.activeElement)) return;
  const box = (chosen || question) && objects[active]?.box;
  $("#corners")
    .querySelectorAll("input")
    .forEach((input, edge) => (input.value = box?.[edge] ?? ""));
}

function renderSentences(editor) {
  const texts = (!editor.store.name && SAMPLES.get(editor.photo)) || editor.recent;
  $("#sentences").hidden = editor.photo === null;
  fill($("#sentences"), "#sentence-item", editor.review ? [] : texts, (button, text) => {
    Object.assign(button, { textContent: text, title: text, onclick: () => editor.begin(text) });
  });
}

function renderAnswers(editor) {
  const { candidates, objects, isAnswered } = editor;
  fill($("#answers"), "#answer-item", candidates, (item, { box, score }, index) => {
    item.style.setProperty("--score", `${100 * score}%`);
    item.classList.toggle(
      "meant",
      objects.some((object) => isSameObject(object.box, box)),
    );
    $("b", item).textContent = index + 1;
    $(".place", item).textContent = describe(box);
    $(".score", item).textContent = score.toFixed(2);
    Object.assign($("button", item), {
      ariaLabel: `Take answer ${index + 1}: ${describe(box)}, score ${score.toFixed(2)}`,
      ariaDisabled: !isAnswered,
      onclick: (event) => event.detail > 1 || editor.pick(index, event.shiftKey || undefined),
    });
  });
}

function renderLabels(editor) {
  const { all, open } = editor;
  fill($("#labels"), "#label-item", all, (item, { id, text, objects, doubt }) => {
    const what =
      objects.length === 1
        ? describe(objects[0].box)
        : objects.length
          ? `${objects.length} objects`
          : "not there";
    const facts = [
      what,
      objects.some(({ mask }) => mask) && "mask",
      doubt !== null && `doubt ${doubt.toFixed(2)}`,
    ];
    item.classList.toggle("unreviewed", doubt !== null);
    $("bdi", item).textContent = text || "(no text)";
    $("small", item).textContent = facts.filter(Boolean).join(" · ");
    Object.assign($(".open", item), {
      title: text,
      ariaCurrent: id === open?.id,
      onclick: () => editor.openLabel(id),
    });
    Object.assign($(".remove", item), {
      ariaLabel: `Delete ${text}`,
      onclick({ detail, timeStamp }) {
        // The next row has moved under the pointer by the time of a second click.
        if (detail > 1 || (detail && timeStamp - lastDeleted < DOUBLE_CLICK_MS)) return;
        lastDeleted = timeStamp;
        editor.remove(id);
      },
    });
  });
}

function renderProgress({ photos, review, jobs }, { totals, run, notes }) {
  const [done, total] = [totals.photos, photos.length].map((n) => n.toLocaleString("en"));
  write("#progress", `${done} of ${total} photos labelled`);
  Object.assign($("progress"), { max: photos.length || 1, value: totals.photos });
  $("#unlabelled").disabled = totals.photos >= photos.length;
  $("#download").disabled = !totals.count || jobs > 0;
  $("#unreviewed").hidden = !totals.unreviewed && !review;
  write("#review", review ? "End review" : `Review ${counted(totals.unreviewed, "answer")}`);
  write("#run", run.running ? "Stop" : "Run on all photos");
  const failed = run.failed ? ` ${run.failed} failed. ${run.problem}` : "";
  write(
    "#run-progress",
    run.total
      ? `${run.running ? "Running" : "Ran"}: ${run.done} of ${run.total} photos.${failed}`
      : "",
  );
  write("#notes", notes.join(" "));
}

// Sentences that run over the whole folder, and the review of their answers.

import { counted, tidy } from "./words.js";

export async function runOrStop(editor, overview, list) {
  const text = list.split("\n").map(tidy).filter(Boolean);
  const { masks, findAll } = editor.options;
  if (overview.run.running) await editor.store.stop();
  else if (text.length) await editor.store.run({ text, masks, find_all: findAll });
  else editor.complain("Write the sentences first, one on each line.");
  await overview.refresh();
}

/** Once all changes have arrived, so that what was just reviewed is not offered again. */
export async function startReview(editor) {
  await editor.labels.whenSaved();
  const queue = await editor.store.leastSure();
  await editor.labels.load([...new Set(queue.map(({ photo }) => photo))]);
  editor.endReview();
  if (!queue.length) return editor.tell("Every answer is reviewed.");
  editor.review = { queue, place: 0 };
  document.activeElement.blur(); // So that digits pick answers.
  await editor.goToReview(0);
}

export async function discardUnreviewed(editor, overview) {
  await overview.refresh();
  const photos = editor.photos.filter((name) => overview.counts.get(name)?.unreviewed);
  const { unreviewed } = overview.totals;
  editor.endReview();
  await editor.labels.load(photos);
  editor.labels.edit(photos, (all) => all.filter(({ doubt }) => doubt === null));
  editor.tell(`Deleted ${counted(unreviewed, "unreviewed answer")}. Undo brings them back.`);
  await editor.labels.whenSaved();
  await overview.refresh();
}

// A label is {id, text, objects: [{box, mask}], doubt}. A change is {photo, before, after}, where
// `before` is null for a new label and `after` for a removed one. Nothing here has a side effect.

import { tidy } from "./words.js";

const textOf = (label) => label.text;
const boxesOf = (label) =>
  label.objects
    .map(({ box }) => String(box))
    .sort()
    .join(" ");
const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export const isAlike = (a, b) => textOf(a) === textOf(b) && boxesOf(a) === boxesOf(b);

export const saysTheSame = (a, b) => Boolean(a.text) && tidy(a.text) === tidy(b.text);

export const idOf = ({ before, after }) => (before ?? after).id;

export function newLabel(text, objects, doubt = null) {
  const digits = Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36));
  return { id: `k${digits.join("")}`, text, objects, doubt };
}

/** The changes that lead from one list of a photo's labels to another. */
export function changesBetween(photo, old, labels) {
  const find = (list, id) => list.find((label) => label.id === id) ?? null;
  return [...new Set([...old, ...labels].map(({ id }) => id))]
    .map((id) => ({ photo, before: find(old, id), after: find(labels, id) }))
    .filter(({ before, after }) => !isEqual(before, after));
}

export const reversed = (changes) =>
  changes.map(({ photo, before, after }) => ({ photo, before: after, after: before }));

/** `labels` after `changes`, which may have been made to older ones. A repeat changes nothing. */
export function applied(labels, changes) {
  const changed = changes.reduce(merged, labels);
  return changes.reduce((all, { after }) => (after ? joined(all, after.id) : all), changed);
}

/** What was changed elsewhere stays. If both sides changed the text, or the boxes, both stay. */
function merged(labels, change) {
  const { before, after } = change;
  const current = labels.find(({ id }) => id === idOf(change));
  if (!current) return after && !(before && isAlike(before, after)) ? [...labels, after] : labels;
  if (!after) return isAlike(current, before) ? labels.filter((x) => x !== current) : labels;
  if (!before) return labels;
  const label = { ...current };
  for (const field of ["text", "doubt"]) {
    if (before[field] !== after[field]) label[field] = after[field];
  }
  const isMaskOnly = boxesOf(before) === boxesOf(after);
  if (
    !isEqual(before.objects, after.objects) &&
    (!isMaskOnly || boxesOf(current) === boxesOf(after))
  ) {
    label.objects = after.objects;
  }
  const theirs = { ...current };
  while (labels.some(({ id }) => id === theirs.id)) theirs.id += "b";
  const clashes = [textOf, boxesOf].some(
    (part) => new Set([before, after, current].map(part)).size > 2,
  );
  return [...labels.map((x) => (x === current ? label : x)), ...(clashes ? [theirs] : [])];
}

/**
 * Settle the labels that say the same as this one. A person's replaces the model's. In a table,
 * two may share a text only if each has one object, so others become one label with all of them.
 */
export function joined(labels, id) {
  const label = labels.find((x) => x.id === id);
  const rivals = labels.filter((x) => label && x !== label && saysTheSame(x, label));
  if (!rivals.length) return labels;
  const all = [label, ...rivals];
  const reviewed = all.filter((x) => x.doubt === null);
  const kept = reviewed.length ? reviewed : all;
  if (kept.every((x) => x.objects.length === 1)) {
    return labels.filter((x) => !all.includes(x) || kept.includes(x));
  }
  const objects = distinctObjects(kept.flatMap((x) => x.objects));
  return labels.flatMap((x) => (x === kept[0] ? { ...x, objects } : all.includes(x) ? [] : x));
}

export const distinctObjects = (objects) =>
  objects.filter((x, index) => objects.findIndex((y) => isEqual(x.box, y.box)) === index);

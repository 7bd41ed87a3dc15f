// Photos and labels into the store from files, and out of it as a zip.

import * as api from "./api.js";
import { isAlike, joined, newLabel, saysTheSame } from "./changes.js";
import { unzipped } from "./files.js";
import { counted, faultOf } from "./words.js";

const ZIP = /\.zip$/i;
const TABLE = /\.[ct]sv$/i;
const PHOTO = /\.(jpe?g?|jf?if|mpo|a?png|webp|gif|bmp|tiff?|avif|he?i[cf]|p[pgbn]m)$/i;

let waiting = []; // {path, labels} from tables whose photos have not come yet.
const paths = new Map(); // The store's name for each path that has come.

const baseOf = (path) => path.split("/").at(-1);

/** Add the photos among `files`, and the labels of the tables among them. */
export async function take(editor, files) {
  const [problems, added, tables] = [[], [], []];
  const trying = (job) => job.catch((error) => void problems.push(error.message));
  const unpacked = [];
  for (const entry of files)
    unpacked.push(ZIP.test(entry.path) ? ((await trying(unzipped(entry))) ?? []) : entry);
  for (const { path, file, isNamed } of unpacked.flat()) {
    if (TABLE.test(path)) {
      const table = await trying(api.readTable(file, path));
      if (table) tables.push({ ...table, folder: path.slice(0, -baseOf(path).length) });
    } else if (isNamed || PHOTO.test(path)) {
      editor.tell(`Adding ${path}…`);
      const name = await trying(editor.store.add(path, file, !PHOTO.test(path)));
      if (name) paths.set(path, name) && added.push(name);
    }
  }
  editor.photos = await editor.store.photos();
  for (const { photos, folder, unusable } of tables) {
    waiting = waiting.concat(photos.map(([path, labels]) => ({ path: folder + path, labels })));
    if (unusable)
      problems.push(`${counted(unusable, "row")} cannot be used. Run mmref check on the table.`);
  }
  const { photo, count } = await attachWaiting(editor);
  if (added[0] ?? photo) {
    editor.review = null;
    await editor.go(added[0] ?? photo);
  }
  if (waiting.length)
    problems.push(
      `Now drop the table's ${counted(waiting.length, "photo")}, such as ${waiting[0].path}.`,
    );
  if (!problems.length && !added.length && !tables.length)
    problems.push("There are no photos in that.");
  if (problems.length)
    editor.complain(
      problems[0] + (problems[1] ? ` And ${counted(problems.length - 1, "other problem")}.` : ""),
    );
  else editor.tell(`Added ${counted(added.length, "photo")} and ${counted(count, "label")}.`);
}

/** Gives the first photo that the waiting tables name, and how many labels were new. */
async function attachWaiting(editor) {
  const [arrived, find] = [new Map(), finder(editor)];
  for (const entry of waiting.splice(0)) {
    const photo = await find(entry.path);
    if (photo) arrived.set(photo, [...(arrived.get(photo) ?? []), ...entry.labels]);
    else waiting.push(entry);
  }
  let count = 0;
  await editor.labels.load([...arrived.keys()]);
  editor.labels.edit([...arrived.keys()], (all, photo) => {
    for (const { text, objects, doubt } of arrived.get(photo)) {
      const label = newLabel(text, objects, doubt);
      if (!all.some((x) => isAlike(x, label) || (doubt !== null && saysTheSame(x, label)))) {
        all = joined([...all, label], label.id);
        count++;
      }
    }
    return all;
  });
  return { photo: arrived.keys().next().value, count };
}

/** Gives a function from a table's path to the photo that it means, if that is here. */
function finder({ photos, store }) {
  const stemOf = (path) =>
    baseOf(path)
      .replace(/\.\w*$/, "")
      .match(/[\p{L}\p{N}_]+/gu)
      ?.join("-")
      .slice(0, 50);
  const [names, byStem] = [new Set(photos), Map.groupBy(photos, (name) => stemOf(name) ?? "photo")];
  const byBase = Map.groupBy(photos, baseOf);
  return async (path) => {
    if (names.has(paths.get(path))) return paths.get(path);
    if (names.has(path)) return path;
    // In the page's own zip, a name ends with the start of the photo's id.
    const [, stem, hash] = baseOf(path).match(/^(.*)-([0-9a-f]{10})\.\w+$/) ?? [];
    for (const name of byStem.get(stem) ?? []) {
      if ((await store.encode(name).catch(() => "")).startsWith(hash)) return name;
    }
    const same = (byBase.get(baseOf(path)) ?? []).filter(
      (x) => x.endsWith(`/${path}`) || x === baseOf(path),
    );
    return same.length === 1 ? same[0] : null;
  };
}

export async function download(editor) {
  const { photos, labels, store } = editor;
  await labels.load(photos);
  // The first release kept texts of any length.
  const isUsable = ({ text, objects }) => !faultOf(text) || (!text && objects.length === 1);
  const labelled = photos.filter((name) => labels.of(name).some(isUsable));
  const entries = labelled.map(async (name) => ({
    name,
    file: await store.file(name),
    labels: labels.of(name).filter(isUsable),
  }));
  const href = URL.createObjectURL(await api.zip(await Promise.all(entries)));
  Object.assign(document.createElement("a"), { href, download: "corrections.zip" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  const faulty = photos.find((name) => !labels.of(name).every(isUsable));
  if (faulty)
    editor.complain(`A label of ${faulty} is not in the zip, as its text cannot be used.`);
}

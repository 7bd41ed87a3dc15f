// Where `mmref serve` keeps photos and labels: the browser's database. See FolderStore too.

import { queue } from "./api.js";

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Gives a function that runs `action(store)` on this database, as one transaction. */
async function database(name, keyPath) {
  const request = indexedDB.open(name);
  request.onupgradeneeded = () =>
    request.result.createObjectStore("photos", { keyPath }).createIndex("size", "size");
  const connection = await resultOf(request);
  return async (action, mode) => {
    const transaction = connection.transaction("photos", mode);
    const ended = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(new Error("This browser has no room to keep more."));
    });
    return (await Promise.all([action(transaction.objectStore("photos")), ended]))[0];
  };
}

function upload(name, file, preview) {
  const form = new FormData();
  form.append("photo", file, name);
  form.append("preview", preview);
  return queue("photos", form);
}

export class BrowserStore {
  key = "browser";
  #added = 0;
  #ids = new Map();
  #thumbnails = new Map();

  static async open() {
    const [files, labels] = await Promise.all([
      database("mmref-files", "name"), // {name, file, size, added}
      database("mmref-labels", "name"), // {name, labels}
    ]);
    return Object.assign(new BrowserStore(), { files, labels });
  }

  async photos() {
    const all = await this.files((store) => resultOf(store.getAll()));
    return all.sort((a, b) => a.added - b.added).map(({ name }) => name);
  }

  async file(name) {
    const entry = await this.files((store) => resultOf(store.get(name)));
    if (!entry) throw new Error(`${name} was removed in another tab.`);
    return entry.file;
  }

  /** The name under which the photo is kept. The same bytes are kept once. */
  async add(wanted, file, isDoubtful) {
    if (isDoubtful) await upload(wanted, file, false); // It refuses what is no photo.
    const bytes = new Uint8Array(await file.arrayBuffer()); // It outlasts the file on the disk.
    const alike = await this.files((store) => resultOf(store.index("size").getAll(file.size)));
    for (const other of alike) {
      const theirs = new Uint8Array(await other.file.arrayBuffer());
      if (theirs.every((byte, index) => byte === bytes[index])) return other.name;
    }
    return this.files(async (store) => {
      let name = wanted;
      for (let n = 2; await resultOf(store.count(name)); n++) {
        name = wanted.replace(/(\.\w*)?$/, `-${n}$1`);
      }
      this.#added = Math.max(this.#added + 1, Date.now());
      store.add({ name, file: new Blob([bytes]), size: file.size, added: this.#added });
      return name;
    }, "readwrite");
  }

  /** Only a photo with no labels can go. */
  async remove(name) {
    if ((await this.read([name])).get(name).length) return;
    await this.files((store) => store.delete(name), "readwrite");
    for (const cache of [this.#ids, this.#thumbnails]) cache.delete(name);
  }

  async thumbnail(name) {
    if (!this.#thumbnails.has(name))
      this.#thumbnails.set(name, URL.createObjectURL(await this.file(name)));
    return this.#thumbnails.get(name);
  }

  async show(name) {
    const { photo_id: id, ...shown } = await upload(name, await this.file(name), true);
    this.#ids.set(name, id);
    return shown;
  }

  async encode(name) {
    const id = this.#ids.get(name); // Showing it has just encoded it.
    this.#ids.delete(name);
    return id ?? (await upload(name, await this.file(name), false)).photo_id;
  }

  async overview() {
    const all = await this.labels((store) => resultOf(store.getAll()));
    return {
      photos: await this.files((store) => resultOf(store.count())),
      counts: all.map(({ name, labels }) => [
        name,
        labels.length,
        labels.filter((x) => x.doubt !== null).length,
      ]),
      notes: [],
    };
  }

  read = (photos) => this.update(photos, (_, labels) => labels);

  update(photos, change) {
    return this.labels(async (store) => {
      const saved = new Map();
      for (const name of photos) {
        const old = (await resultOf(store.get(name)))?.labels ?? [];
        const labels = change(name, old);
        if (labels !== old) store.put({ name, labels });
        saved.set(name, labels);
      }
      return saved;
    }, "readwrite");
  }

  /** Move over what the first release kept: {name, file, corrections: a Map from text to box}. */
  async takeOldCorrections() {
    const old = await database("mmref", "id");
    for (const { id, name, file, corrections } of await old((store) => resultOf(store.getAll()))) {
      const labels = Array.from(corrections, ([text, box]) => ({
        id: `old ${text} ${box}`,
        text,
        objects: [{ box, mask: "" }],
        doubt: null,
      }));
      const isNew = (kept) => (label) => !kept.some((other) => other.id === label.id);
      await this.update([await this.add(name, file)], (_, kept) => [
        ...kept,
        ...labels.filter(isNew(kept)),
      ]);
      await old((store) => store.delete(id), "readwrite");
    }
  }
}

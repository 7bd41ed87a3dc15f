// Where `mmref label` keeps photos and labels: a folder on the server.

import { call, queue, send } from "./api.js";

const THUMBNAIL_SIDE = 160;

export class FolderStore {
  #known = new Map(); // Each photo's {version, labels}, as last read.

  constructor({ key, name }) {
    Object.assign(this, { key, name });
  }

  #at = (route, query = {}) => `folders/${this.key}/${route}?${new URLSearchParams(query)}`;

  photos = () => call("GET", this.#at("photos"));
  add = (name, file) => call("POST", this.#at("photos", { name }), file);
  thumbnail = async (name) => this.#at("picture", { name, side: THUMBNAIL_SIDE });
  mask = (name) => call("GET", this.#at("mask", { name }));
  encode = async (name) => (await queue(this.#at("encode", { name }))).photo_id;
  leastSure = () => call("GET", this.#at("least-sure"));
  run = (sentences) => queue(this.#at("run"), sentences);
  stop = () => call("DELETE", this.#at("run"));

  overview(since) {
    return call("GET", this.#at("overview", { since })).catch((error) => {
      if (error.status === 404) error.message = "The server has another folder now. Reload.";
      throw error;
    });
  }

  /** The photo's size, and a picture of it that any browser shows. */
  async show(name) {
    const response = await send("GET", this.#at("picture", { name }));
    const [width, height] = response.headers.get("Size").split(" ").map(Number);
    return { width, height, preview: URL.createObjectURL(await response.blob()) };
  }

  /** A map from each of these photos to its labels. */
  async read(photos) {
    return this.#note(await call("POST", this.#at("labels"), { photos }));
  }

  /** Save `change(photo, labels)` for each photo. If another tab came first, begin again. */
  async update(photos, change) {
    for (let isStale = photos.some((photo) => !this.#known.has(photo)); ; isStale = true) {
      if (isStale) await this.read(photos);
      const changed = photos.map((photo) => {
        const { version, labels } = this.#known.get(photo);
        return { photo, version, labels: change(photo, labels) };
      });
      try {
        return this.#note(await call("PUT", this.#at("labels"), { photos: changed }));
      } catch (error) {
        if (error.status !== 409) throw error;
      }
    }
  }

  #note(entries) {
    for (const entry of entries) this.#known.set(entry.photo, entry);
    return new Map(entries.map(({ photo, labels }) => [photo, labels]));
  }
}

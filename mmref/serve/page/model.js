// The model's work on photos, each of which is fetched and encoded once.

import * as api from "./api.js";

const KEPT_PHOTOS = 12;

export class Model {
  #photos = new Map(); // By name, the newest last: promises of what is `shown`, and of its `id`.

  constructor(store) {
    this.store = store;
  }

  #once(name, part, make) {
    const photo = this.#photos.get(name) ?? {};
    this.#photos.delete(name);
    this.#photos.set(name, photo);
    if (this.#photos.size > KEPT_PHOTOS) this.forget(this.#photos.keys().next().value);
    return (photo[part] ??= make().catch((error) => {
      delete photo[part];
      throw error;
    }));
  }

  forget(name) {
    this.#photos.get(name)?.shown?.then(
      ({ preview }) => URL.revokeObjectURL(preview),
      () => {},
    );
    this.#photos.delete(name);
  }

  show = (name) => this.#once(name, "shown", () => this.store.show(name));

  encode = (name) =>
    this.#once(name, "id", () => this.show(name).then(() => this.store.encode(name)));

  ground = (question) => this.#ask(question.photo, (id) => api.ground(id, question));

  outlines = (name, boxes) => this.#ask(name, (id) => api.outlines(id, boxes));

  /** A photo that the server has forgotten is encoded again. */
  async #ask(name, job) {
    const id = await this.encode(name);
    try {
      return await job(id);
    } catch (error) {
      if (error.status !== 404) throw error;
      return job(await this.store.encode(name));
    }
  }
}

// How far all the photos are, with what other tabs and programs have changed.

const POLL_SECONDS = 2;

export class Overview {
  counts = new Map(); // By photo: {count, unreviewed}.
  notes = [];
  run = {};
  trouble = "";
  #revision = "";
  #photoCount;

  constructor(editor) {
    this.editor = editor;
    setInterval(() => document.hidden || this.refresh(), 1000 * POLL_SECONDS);
    window.onfocus = () => this.refresh();
  }

  #running = null;

  refresh() {
    return (this.#running ??= this.#read().finally(() => (this.#running = null)));
  }

  async #read() {
    const { editor } = this;
    try {
      const {
        revision = "",
        counts,
        photos,
        notes,
        run = {},
      } = await editor.store.overview(this.#revision);
      if (photos !== this.#photoCount) editor.photos = await editor.store.photos();
      if (counts && editor.shown) await editor.labels.load([editor.photo]);
      if (counts)
        this.counts = new Map(
          counts.map(([photo, count, unreviewed]) => [photo, { count, unreviewed }]),
        );
      if (this.trouble) editor.retry();
      [this.#revision, this.#photoCount] = [revision, photos];
      Object.assign(this, { notes, run, trouble: "" });
    } catch (error) {
      this.trouble = error.message;
    }
    editor.update();
  }

  /** The open photo's counts are known before the store tells them. */
  noteOpenPhoto() {
    const { photo, shown, all } = this.editor;
    if (shown)
      this.counts.set(photo, {
        count: all.length,
        unreviewed: all.filter((x) => x.doubt !== null).length,
      });
  }

  get totals() {
    const totals = { photos: 0, count: 0, unreviewed: 0 };
    for (const { count, unreviewed } of this.counts.values()) {
      totals.photos += count > 0;
      totals.count += count;
      totals.unreviewed += unreviewed;
    }
    return totals;
  }
}

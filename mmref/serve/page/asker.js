// Keeps the model's answer in step with the editor, and the next photos encoded.

const PHOTOS_AHEAD = 3;

export class Asker {
  answer = null; // The last one, with its `question`, and a `problem` if the model gave none.
  #isAsking = false;
  #isPreparing = false;
  #prepared = { from: null };

  constructor(editor) {
    this.editor = editor;
  }

  /** Whether the answer is to what is typed now. Only then can any of it be taken. */
  get isCurrent() {
    return JSON.stringify(this.answer?.question ?? null) === JSON.stringify(this.editor.question);
  }

  async answerTo(question) {
    const failure = ({ message }) => ({ candidates: [], count: 0, problem: message });
    return { ...(await this.editor.model.ground(question).catch(failure)), question };
  }

  /** One question is out at a time, and questions go before the next photos. */
  async catchUp() {
    if (this.#isAsking) return;
    this.#isAsking = true;
    while (this.editor.question && !this.isCurrent) {
      this.answer = await this.answerTo(this.editor.question);
      this.editor.onChange();
    }
    this.#isAsking = false;
    this.#lookAhead();
  }

  async #lookAhead() {
    const { review, photos, photo, shown, model, labels } = this.editor;
    if (this.#isPreparing || !shown) return;
    if (this.#prepared.from !== photo) this.#prepared = { from: photo, names: new Set() };
    const names = review?.queue.map((entry) => entry.photo) ?? photos;
    const place = review?.place ?? photos.indexOf(photo);
    const coming = names.slice(place, place + 1 + PHOTOS_AHEAD);
    const next = coming.find((name) => !this.#prepared.names.has(name));
    if (next === undefined) return;
    this.#prepared.names.add(next);
    this.#isPreparing = true;
    // A failure is told when the photo is opened.
    await Promise.allSettled([model.encode(next), labels.has(next) || labels.load([next])]);
    this.#isPreparing = false;
    this.catchUp();
  }
}

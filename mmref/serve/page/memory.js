/** JSON values in `localStorage` or `sessionStorage`, apart for each folder. */
export class Memory {
  constructor(storage, key) {
    Object.assign(this, { storage, prefix: `mmref/${key}/` });
  }

  get(name) {
    return JSON.parse(this.storage.getItem(this.prefix + name));
  }

  set(name, value) {
    this.storage.removeItem(this.prefix + name);
    try {
      if (value !== null) this.storage.setItem(this.prefix + name, JSON.stringify(value));
    } catch {
      // It is past the browser's quota, and so lasts only until the next reload.
    }
  }
}

// Photos that have corrections stay in the browser's database, so that a reload loses no work.

const STORE = "photos";
let database;

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("mmref");
    request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "id" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function transact(mode, action) {
  const transaction = (await (database ??= open())).transaction(STORE, mode);
  const request = action(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export function restore() {
  return transact("readonly", (store) => store.getAll());
}

export function save(photo) {
  return transact("readwrite", (store) =>
    photo.corrections.size ? store.put(photo) : store.delete(photo.id));
}

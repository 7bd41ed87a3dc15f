// What was dropped or chosen, as a flat list of {path, file}.

const MAX_UNPACKED_BYTES = 2 ** 31;
const [END_MARK, ENTRY_MARK] = [0x06054b50, 0x02014b50];
const [STORED, DEFLATED] = [0, 8];

/** Call it during the event: the browser takes the items away afterwards. */
export async function dropped({ items }) {
  const parts = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? inFolder(entry) : chosen([file]);
    });
  return (await Promise.all(parts)).flat();
}

export const chosen = (files) =>
  Array.from(files, (file) => ({ path: file.name, file, isNamed: true }));

async function inFolder(folder) {
  const [reader, found] = [folder.createReader(), []];
  const next = () => new Promise((...ends) => reader.readEntries(...ends));
  for (let entries = await next(); entries.length; entries = await next()) {
    for (const entry of entries.filter(({ name }) => name[0] !== ".")) {
      if (entry.isDirectory) found.push(await inFolder(entry));
      else
        found.push({
          path: entry.fullPath.slice(1),
          file: await new Promise((...ends) => entry.file(...ends)),
        });
    }
  }
  return found.flat().sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
}

export async function unzipped({ path: name, file }) {
  const view = async (start, end) => new DataView(await file.slice(start, end).arrayBuffer());
  const found = [];
  try {
    const tail = await view(-(2 ** 16 + 22));
    let end = tail.byteLength - 22;
    while (tail.getUint32(end, true) !== END_MARK) end--;
    const start = tail.getUint32(end + 16, true);
    const list = await view(start, start + tail.getUint32(end + 12, true));
    let [at, room] = [0, MAX_UNPACKED_BYTES];
    const bounded = () =>
      new TransformStream({
        transform: (chunk, out) => ((room -= chunk.length) < 0 ? out.error() : out.enqueue(chunk)),
      });
    for (let left = tail.getUint16(end + 10, true); left; left--) {
      const [flags, method, ...lengths] = [8, 10, 28, 30, 32].map((x) =>
        list.getUint16(at + x, true),
      );
      const [mark, size, offset] = [0, 20, 42].map((x) => list.getUint32(at + x, true));
      const path = new TextDecoder().decode(new Uint8Array(list.buffer, at + 46, lengths[0]));
      at += lengths.reduce((a, b) => a + b, 46);
      if (mark !== ENTRY_MARK || flags & 1 || ![STORED, DEFLATED].includes(method))
        throw new Error();
      if (/(^|\/)\.|\/$/.test(path)) continue;
      const header = await view(offset, offset + 30);
      const from = offset + 30 + header.getUint16(26, true) + header.getUint16(28, true);
      let content = file.slice(from, from + size);
      if (method === DEFLATED) {
        const stream = content.stream().pipeThrough(new DecompressionStream("deflate-raw"));
        content = await new Response(stream.pipeThrough(bounded())).blob();
      }
      found.push({ path, file: content });
    }
  } catch {
    throw new Error(`${name} is damaged, locked or past 2 GB. Unpack it, and drop its folder.`);
  }
  return found;
}

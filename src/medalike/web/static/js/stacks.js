// What a viewer scrolls through. A stack has `slices`, each with its number, and `frame(index)`.

import { ask, imagePath } from "./api.js";
import { unpack } from "./pixels.js";

const KEPT_BYTES = 200e6;
const LOOK_AHEAD = 2;

/** All of an upload is decoded at once, so scrolling and windowing never wait for the server. */
export async function uploadStack(files, series, signal) {
  const found = unpack(await ask("pixels", { files, parameters: { series }, as: "arrayBuffer", signal }));
  return { slices: found.frames, series: found.series, frame: async (index) => found.frames[index] };
}

/** Slices are fetched as they come near, and are forgotten with the stack. */
export async function storedStack(id, signal) {
  const slices = await ask(imagePath(id, "slices"), { signal });
  const kept = new Map();
  let last = null;

  const load = (index) => {
    if (!kept.has(index)) {
      const loading = ask(imagePath(slices[index].id, "pixels"), { as: "arrayBuffer" });
      const frame = loading.then((buffer) => {
        if (kept.size * buffer.byteLength > KEPT_BYTES) kept.delete(kept.keys().next().value);
        return unpack(buffer).frames[0];
      });
      frame.catch(() => kept.delete(index));
      kept.set(index, frame);
    }
    return kept.get(index);
  };
  const frame = (index) => {
    const [wanted, heading] = [load(index), Math.sign(index - (last ?? index))];
    for (let ahead = 1; heading && ahead <= LOOK_AHEAD; ahead++) {
      if (slices[index + ahead * heading]) load(index + ahead * heading);
    }
    last = index;
    return wanted;
  };
  return { slices, series: [], frame };
}

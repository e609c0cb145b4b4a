// The page's state lives in the address, after the #, so that links, reloading and Back all work.

import { queryString } from "./api.js";

const LISTS = ["like", "unlike"];

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const given = new URLSearchParams(query);
  const state = Object.fromEntries(given);
  for (const key of LISTS) state[key] = given.getAll(key);
  return { view, state };
}

export function link(view, state = {}) {
  const inOrder = Object.entries(state).sort(([a], [b]) => a.localeCompare(b));
  return `#/${view}${queryString(Object.fromEntries(inOrder))}`;
}

/** The present address with some values changed; null removes one. */
export function changed(changes) {
  const { view, state } = current();
  return link(view || "search", { ...state, ...changes });
}

export function go(changes) {
  location.hash = changed(changes);
}

/** As `go`, but Back skips the state that is left. */
export function swap(changes) {
  location.replace(changed(changes));
}

/** Equal for states that differ only in which case is open. */
export function identity(state) {
  return link("", { ...state, open: null });
}

// The small pieces that several panels share.

import { foreign, html, plain, sentence, svg } from "./dom.js";
import { capital, shortId } from "./words.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const ICONS = {
  bolt: "M13 3 5 14h6l-1 7 9-11h-6z",
  check: "m5 12.5 4.5 4.5L19 7.5",
  clock: `${RING}M12 7v5l3 2`,
  cross: `${RING}M9 9l6 6M15 9l-6 6`,
  pause: "M7 5h2.5v14H7zM14.5 5H17v14h-2.5z",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM5 20c1-6 13-6 14 0",
  play: "M8 5v14l11-7z",
  tag: "M4 4h8l9 9-8 8-9-9zM8.5 8.5h.01",
  warning: "M12 4 3 20h18zM12 10v4M12 17h.01",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

/** A state is told three ways: by words, by a shape and by a tone (good, info, warn, bad or plain). */
export const badge = (tone, shape, words) => html("span", { class: `badge ${tone}` }, shape && icon(shape), words);

export const notice = (tone, ...content) => html("p", { class: `notice ${tone}` }, icon({ good: "check", info: "clock" }[tone] ?? "warning"), html("span", {}, content));

export const problem = (error) => notice("bad", sentence(capital(plain(error.message).replace(/^--[a-z-]+: /, ""))));

export const empty = (title, ...lines) =>
  html("div", { class: "empty" }, html("strong", {}, title), lines.map((line) => html("p", {}, sentence(line))));

export const quiet = (...content) => html("p", { class: "quiet" }, content);

/** The parts that are there, on one line. Any may be a stranger's text. */
export const line = (...parts) => plain(parts.filter(Boolean).join(" · "));

export const figure = (name, value, exactly) => html("div", {}, html("dt", {}, name), html("dd", { title: exactly }, value));

export const cell = (main, detail, more) => html("td", {}, html("div", {}, main), html("div", { class: "quiet" }, detail), more);

export const table = (label, columns, rows) =>
  html(
    "table",
    { "aria-label": label },
    html("thead", {}, html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name)))),
    html("tbody", {}, rows),
  );

/** Anyone can choose any name, so the key always stands beside it. */
export const party = (key, name) => html("span", { class: "party" }, name && foreign(name), html("span", { class: "key" }, shortId(key)));

/** See `onAction`. */
export const actionButton = (words, action, id, label) =>
  html("button", { type: "button", class: "small", "data-act": action, "data-id": id, "aria-label": label }, words);

/** One thing of a list: its name and state, a line about it, and what can be done to it. */
export const item = (key, name, state, detail, ...buttons) =>
  html(
    "li",
    { "data-key": key },
    html("div", {}, html("div", { class: "name" }, name, state), quiet(detail)),
    html("div", { class: "buttons" }, buttons),
  );

export const list = (label, items) => html("ul", { class: "items", "aria-label": label }, items);

export const facts = (...pairs) =>
  html("dl", { class: "facts" }, pairs.filter(Boolean).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

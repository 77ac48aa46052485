// The frame of a chart of money over time: its axes, and a cursor that the pointer or the arrow keys move.
// Marks are drawn in a box of 100 by 100, which is stretched to fit, so nothing depends on the page's size.

import { html, show, svg } from "./dom.js";
import { exact } from "./money.js";

const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

/** Round amounts from zero to `highest` or just above it, in at most four steps. */
export function scaleTo(highest) {
  const steps = Array.from({ length: 20 }, (_, power) => [10n, 20n, 25n, 50n].map((n) => n * 10n ** BigInt(power)));
  const step = steps.flat().find((size) => 4n * size >= (highest || 1_000_000n));
  const count = highest ? Number((highest + step - 1n) / step) : 4;
  const ticks = Array.from({ length: count + 1 }, (_, n) => step * BigInt(n));
  return { ticks, y: (amount) => 100 - (100 * Number(amount)) / Number(ticks.at(-1)) };
}

/**
 * Returns the function that draws it. That takes the `scale`, the `marks`, the `labels` of the time axis, a `message`
 * to lay over it, and the `points` at which the cursor stops: each has an `x`, its `words`, and maybe a `y` for a dot.
 */
export function chart(root, name) {
  let shown;
  let chosen = null; // The cursor's point, or null for the newest.

  function draw() {
    const { scale, marks, labels, points, message } = shown;
    const at = Math.min(chosen ?? Infinity, points.length - 1);
    const { x, y, words } = points[at];
    const across = (tick) => ({ x2: "100%", y1: `${scale.y(tick)}%`, y2: `${scale.y(tick)}%` });
    const slider = { role: "slider", tabindex: 0, "aria-label": name, "aria-valuetext": words };
    show(
      root,
      html("p", { class: "readout", "aria-hidden": "true" }, words),
      html("div", { class: "ticks", "aria-hidden": "true" }, scale.ticks.map((tick) => html("span", {}, exact(tick)))),
      html(
        "div",
        { class: "plot", ...slider, "aria-valuemin": 0, "aria-valuemax": points.length - 1, "aria-valuenow": at },
        svg(
          "svg",
          { "aria-hidden": "true" },
          svg("g", { class: "grid" }, scale.ticks.map((tick) => svg("line", across(tick)))),
          svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, marks),
          chosen !== null && svg("line", { class: "cursor", x1: `${x}%`, x2: `${x}%`, y2: "100%" }),
          y !== undefined && svg("circle", { class: "dot", cx: `${x}%`, cy: `${y}%`, r: 4.5 }),
        ),
      ),
      html("div", { class: "times", "aria-hidden": "true" }, labels.map((label) => html("span", {}, label))),
      message && html("p", { class: "message" }, message),
    );
  }

  function choose(index) {
    if (index === chosen) return;
    chosen = index;
    draw();
  }

  function follow(event) {
    const box = root.querySelector(".plot")?.getBoundingClientRect();
    if (!box) return;
    const distances = shown.points.map(({ x }) => Math.abs(x - (100 * (event.clientX - box.left)) / box.width));
    choose(distances.indexOf(Math.min(...distances)));
  }

  root.addEventListener("pointerdown", follow);
  root.addEventListener("pointermove", follow);
  root.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && choose(null));
  root.addEventListener("focusout", () => choose(null));
  root.addEventListener("keydown", (event) => {
    if (!(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const last = shown.points.length - 1;
    choose(Math.max(0, Math.min(last, Math.min(chosen ?? last, last) + KEY_STEPS[event.key])));
  });

  return (content) => {
    shown = content;
    draw();
  };
}

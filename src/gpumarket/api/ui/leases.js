// The live leases, sold and bought, and then the last that ended.

import { call } from "./api.js";
import { byId, foreign, html, plain, show } from "./dom.js";
import { exact, micro, price, roundedDown } from "./money.js";
import { pollPanel } from "./panel.js";
import { badge, cell, empty, table } from "./parts.js";
import { capital, cardName, duration, shortId } from "./words.js";

const ROWS = 5; // Ended leases only fill what the live ones leave of these.

// The other party chooses these words, so they are not looked up among an object's properties.
const ENDINGS = new Map([
  ["released", "Released"],
  ["completed", "Completed"],
  ["term", "Time was up"],
  ["budget", "Budget spent"],
  ["reclaimed", "Taken back"],
  ["unpaid", "Unpaid"],
  ["lost", "Contact lost"],
  ["failed", "Failed"],
]);
const WHYS = new Map([
  ["owner", "owner's use"],
  ["paused", "paused"],
  ["closed", "hours over"],
  ["hot", "too hot"],
  ["errors", "card errors"],
  ["vanished", "card vanished"],
  ["silent", "card silent"],
]);

let [live, ended] = [[], []];

function state(lease) {
  if (lease.state === "running") return badge("good", "bolt", "Running");
  if (lease.state !== "ended") return badge("info", "clock", capital(lease.state));
  return ENDINGS.get(lease.reason) ?? "Ended";
}

function row(lease) {
  const [isSold, paid] = [lease.role === "seller", micro(lease.paid_usd)];
  const why = isSold && lease.why === "owner" ? "you used it" : WHYS.get(lease.why);
  const party = isSold ? `Sold to ${shortId(lease.buyer)}` : `Bought from ${shortId(lease.seller)}`;
  const sign = paid ? (isSold ? "+" : "−") : "";
  return html(
    "tr",
    { "data-key": `${lease.role} ${lease.id}` },
    cell([lease.count > 1 && `${lease.count} ×`, foreign(cardName(lease.gpu))], plain(party)),
    cell(state(lease), duration(Math.max(lease.served_ms, lease.billed_ms)) + (why ? `, ${why}` : "")),
    cell(html("span", { title: exact(paid) }, sign + roundedDown(paid, 4)), `${price(lease.usd_per_hour)}/h`),
  );
}

function draw() {
  const past = ended.filter((lease) => !live.some(({ id }) => id === lease.id));
  const rows = [...live, ...past.slice(0, Math.max(2, ROWS - live.length))].map(row);
  const none = empty("No leases yet", "When someone rents a card of yours, or you rent one, it shows here.");
  show(byId("leases-count"), `${live.length} live`);
  show(byId("leases"), rows.length ? table("Leases", ["Card", "State", "Paid"], rows) : none);
}

export function drawLiveLeases(leases) {
  live = leases.toReversed();
  draw();
}

export const endedLeases = pollPanel("leases-trouble", {
  everyMs: 5000,
  load: () => call(`leases?limit=${live.length + 4 * ROWS}`),
  draw(leases) {
    ended = leases.filter((lease) => lease.state === "ended" && lease.started_at).reverse();
    draw();
  },
});

// Follows the node each second, and decides what the page is: the board, the gate, or a node that is down.

import { call, Down, ShutOut, takeTicket } from "./api.js";
import { drawCards } from "./cards.js";
import { byId, foreign, html, plain, sentence, show } from "./dom.js";
import { drawEarningsKind, earnings } from "./earnings.js";
import { drawHero, drawHeroUnknown, onSwitched } from "./hero.js";
import { drawLiveLeases, endedLeases } from "./leases.js";
import { runPanels } from "./panel.js";
import { badge, notice, problem } from "./parts.js";
import { poll } from "./poll.js";
import { currentPrices, preferCards } from "./prices.js";
import { search } from "./search.js";
import { capital, count } from "./words.js";

const pulse = poll({
  everyMs: 1000,
  load: () => Promise.all(["status", "cards", "offers", "leases?live=true"].map((path) => call(path))),
  draw,
  fail,
});

let lastSeen = null;

function draw([status, cards, offers, leases]) {
  byId("gate").hidden = true;
  byId("board").hidden = false;
  byId("board").classList.remove("stale");
  show(byId("link"), badge("good", "check", "Live"));
  show(byId("node"), foreign(status.market), html("span", {}, `market · ${count(status.peers, "peer")}`));
  const hubError = status.hub?.last_error;
  show(
    byId("trouble"),
    status.clock_warning && notice("bad", capital(status.clock_warning)),
    hubError && notice("warn", `There is trouble with the hub: ${plain(hubError)}`),
  );
  drawHero(status, cards, leases);
  drawCards(cards, offers);
  drawLiveLeases(leases);
  drawEarningsKind(status.hub);
  preferCards(cards.map((card) => card.gpu));

  const seen = JSON.stringify([status.paused, leases.map((lease) => lease.id)]);
  if (seen !== lastSeen) for (const loop of [endedLeases, earnings, search, currentPrices]) loop.refresh();
  lastSeen = seen;
  runPanels(true);
}

function fail(error) {
  const isShutOut = error instanceof ShutOut;
  runPanels(false);
  byId("gate").hidden = !isShutOut;
  byId("board").classList.add("stale");
  show(byId("node"));
  if (isShutOut) {
    byId("board").hidden = true;
    document.title = "Not let in · gpumarket";
    show(byId("link"), badge("plain", "cross", "Not let in"));
    show(byId("gate-why"), error.message);
    show(byId("trouble"));
    return;
  }
  const advice = sentence(" If it has stopped, run `gpumarket up`. This page reconnects by itself.");
  show(byId("link"), badge("bad", "cross", "Offline"));
  show(byId("trouble"), error instanceof Down ? notice("bad", html("strong", {}, error.message), advice) : problem(error));
  drawHeroUnknown();
}

onSwitched(pulse.refresh);
addEventListener("storage", pulse.refresh);
addEventListener("hashchange", () => {
  takeTicket();
  pulse.refresh();
});
takeTicket();
pulse.run(true);

// Follows the node each second, and shows the dashboard, the page for a browser that is not let in, or that the node is down.

import { report } from "./actions.js";
import { call, Down, mayManage, ShutOut, takeTicket } from "./api.js";
import { drawCards } from "./cards.js";
import { byId, foreign, html, show } from "./dom.js";
import { drawEarningsKind } from "./earnings.js";
import { drawHero, drawHeroUnknown, onSwitched } from "./hero.js";
import { isAway, noteSetup, offerToJoin } from "./join.js";
import { drawLiveLeases } from "./leases.js";
import "./members.js";
import { drawOffers } from "./offer.js";
import { refreshPanels, runPanels } from "./panel.js";
import { badge, notice, problem } from "./parts.js";
import { poll } from "./poll.js";
import { preferCards } from "./prices.js";
import { takeUpWaiting } from "./question.js";
import "./search.js";
import { drawSettings } from "./settings.js";
import { drawStart } from "./start.js";
import { drawTroubles } from "./troubles.js";
import { currentView, drawViews } from "./views.js";
import "./wallet.js";
import { count } from "./words.js";
import { noteSpending } from "./work.js";

const SLOW_MS = 2000; // With no answer for this long, what is shown is no longer called live.

let [lastSeen, offeredInvite] = [null, null];

async function load() {
  const slow = setTimeout(() => fail(new Down("The node does not answer.")), SLOW_MS);
  try {
    const paths = ["status", "cards", "offers", "leases?live=true", ...((await mayManage()) ? ["setup"] : [])];
    return await Promise.all(paths.map((path) => call(path)));
  } finally {
    clearTimeout(slow);
  }
}

const pulse = poll({ everyMs: 1000, load, draw, fail });

function draw([status, cards, offers, leases, setup = null]) {
  byId("gate").hidden = true;
  byId("board").hidden = false;
  byId("board").classList.remove("stale");
  show(byId("link"), badge("good", "check", "Live"));
  const market = setup?.has_market === false ? null : status.market;
  show(byId("node"), market && [foreign(market), html("span", {}, `market · ${count(status.peers, "peer")}`)]);
  drawViews(status, setup);
  drawTroubles(status);
  drawHero(status, cards, leases, Boolean(setup));
  drawCards(status, cards, offers, leases);
  drawLiveLeases(status, leases, Boolean(setup));
  drawEarningsKind(status.hub);
  preferCards(cards.map((card) => card.gpu));
  if (setup) drawManaging(status, offers, leases, setup);

  const seen = JSON.stringify([status.paused, leases.map((lease) => lease.id)]);
  if (seen !== lastSeen) refreshPanels();
  lastSeen = seen;
  runPanels(true);
}

function drawManaging(status, offers, leases, setup) {
  noteSetup(setup);
  noteSpending(status, leases);
  drawOffers(offers, setup);
  drawSettings(status, setup);
  if (currentView() === "start") drawStart(status, setup);
  const [invite, waiting] = [offeredInvite, takeUpWaiting()];
  offeredInvite = null;
  if (waiting) report(() => waiting);
  else if (invite) offerToJoin(invite);
}

function fail(error) {
  const isShutOut = error instanceof ShutOut;
  runPanels(false);
  if (isAway() && !isShutOut) return show(byId("link"), badge("info", "clock", "Joining"));
  byId("gate").hidden = !isShutOut;
  byId("board").classList.add("stale");
  show(byId("node"));
  if (isShutOut) {
    byId("board").hidden = true;
    document.title = "Not let in · gpumarket";
    show(byId("link"), badge("plain", "cross", "Not let in"));
    show(byId("gate-why"), error.message);
    show(byId("views"));
    return show(byId("trouble"));
  }
  const advice = " If it has stopped, open gpumarket from your menu. This page reconnects by itself.";
  show(byId("link"), badge("bad", "cross", "Offline"));
  show(byId("trouble"), error instanceof Down ? notice("bad", html("strong", {}, error.message), advice) : problem(error));
  return drawHeroUnknown();
}

onSwitched(pulse.refresh);
addEventListener("storage", pulse.refresh);
addEventListener("hashchange", () => {
  offeredInvite = takeTicket();
  pulse.refresh();
});
offeredInvite = takeTicket();
pulse.run(true);

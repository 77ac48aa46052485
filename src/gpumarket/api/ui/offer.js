// The form that changes an offer. It sends only what the owner has changed.

import { onAction, onSubmit } from "./actions.js";
import { act } from "./api.js";
import { byId, html, plain, show } from "./dom.js";
import { decimal, exact, micro, price, typedAmount, typedCount, typedPrice } from "./money.js";
import { ask } from "./question.js";
import { cardName } from "./words.js";

const STEAM = "steamlaunch";

const form = byId("offer");
const fields = form.elements;
let [offers, filled] = [[], {}];

const chosen = () => offers.find(({ id }) => id === fields.offer.value);
const bare = (usd) => (usd === null ? "" : exact(micro(usd)).replace(/[$,]/g, ""));
const inUnits = (value, unit) => (value === null ? "" : String(Number((value / unit).toFixed(3))));
const parts = (text, separator) => text.split(separator).map((part) => part.trim()).filter(Boolean);
const property = (name) => (fields[name].type === "checkbox" ? "checked" : "value");
const isEdited = (name) => name in filled && fields[name][property(name)] !== filled[name];

function required(value, what) {
  if (value === null) throw new Error(`Fill in ${what}.`);
  return value;
}

const valuesOf = (offer) => ({
  price: offer.floor_usd === null ? bare(decimal(micro(offer.usd_per_hour) / BigInt(offer.count))) : "",
  electricity: bare(offer.electricity_usd),
  power: inUnits(offer.max_power_w, 1),
  hours: offer.hours.join("; "),
  games: offer.playing.filter((name) => name !== STEAM).join(", "),
  steam: offer.playing.includes(STEAM),
  quiet: inUnits(offer.quiet_ms, 60_000),
  notice: inUnits(offer.notice_ms, 1000),
  disk: inUnits(offer.job_disk_mb, 1024),
  only: offer.only.join(", "),
});

const playing = () => ({ playing: [...parts(fields.games.value, ","), ...(fields.steam.checked ? [] : ["none"])] });

const CHANGES = {
  price: (text) => ({ price: typedPrice(text) === null ? "auto" : decimal(typedPrice(text)) }),
  electricity: (text) => ({ electricity: decimal(typedAmount(text, "what a kWh costs in dollars", "0.20") ?? 0n) }),
  power: (text) => ({ max_power_w: typedCount(text.replace(/\s*w\s*$/i, ""), "the power in watts", "300") ?? 0 }),
  hours: (text) => ({ hours: parts(text, ";") }),
  games: playing,
  steam: playing,
  quiet: (text) => ({ quiet_ms: required(typedCount(text, "the minutes", "5", 60_000), "the minutes of quiet") }),
  notice: (text) => ({ notice_ms: required(typedCount(text, "the seconds", "10", 1000), "the notice") }),
  disk: (text) => ({ job_disk_mb: required(typedCount(text.replace(/\s*gb?\s*$/i, ""), "the disk in GB", "20", 1024), "the disk") }),
  only: (text) => ({ only: parts(text, ",") }),
};

/** A field that is being edited is left alone. */
function fill(offer) {
  for (const [name, value] of Object.entries(valuesOf(offer))) {
    if (isEdited(name) || filled[name] === value) continue;
    fields[name][property(name)] = filled[name] = value;
  }
  for (const name of ["price", "electricity"]) fields[name].disabled = !offer.detected;
  for (const name of ["notice", "disk"]) fields[name].disabled = offer.notice_ms === null;
  const automatic = offer.floor_usd === null ? "Left empty, it follows the market." : `Now ${price(offer.usd_per_hour)}.`;
  show(byId("price-hint"), offer.detected ? `${automatic} A running lease keeps its price.` : "Its offer's file sets it.");
}

export function drawOffers(listed, setup) {
  const before = fields.offer.value;
  offers = listed;
  [form.hidden, byId("not-selling").hidden, byId("offer-choice").hidden] = [!offers.length, offers.length > 0, offers.length < 2];
  show(fields.offer, offers.map(({ id, gpu }) => html("option", { value: id, "data-key": id }, plain(`${cardName(gpu)} (${id})`))));
  show(byId("zone"), setup.time_zone);
  if (fields.offer.value !== before) filled = {};
  if (chosen()) fill(chosen());
}

fields.offer.addEventListener("change", () => {
  filled = {};
  fill(chosen());
});

onSubmit(form, async () => {
  const change = Object.assign({}, ...Object.keys(CHANGES).filter(isEdited).map((name) => CHANGES[name](fields[name].value)));
  const offer = await act("PATCH", `offers/${encodeURIComponent(chosen().id)}`, change);
  offers = offers.map((each) => (each.id === offer.id ? offer : each));
  filled = {};
  fill(offer);
  return "Saved.";
});

onAction("unsell", async () => {
  const { id, gpu } = chosen();
  const what = "Nobody can rent it from now on. A lease that is running goes on to its end.";
  if (!(await ask(`Stop selling the ${plain(cardName(gpu))}?`, what, "Stop selling"))) return null;
  await act("DELETE", `offers/${encodeURIComponent(id)}`);
  return "It is no longer on sale.";
});

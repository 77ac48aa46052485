// What a buyer has ordered: jobs, endpoints, batches, bids and volumes, and what they cost.

import { onAction } from "./actions.js";
import { act, call } from "./api.js";
import { byId, foreign, html, plain, sentence, show } from "./dom.js";
import { followLog } from "./log.js";
import { exact, micro, MONEY_KINDS, price, roundedDown, sum } from "./money.js";
import { pollPanel } from "./panel.js";
import { actionButton, badge, figure, item, line, list, quiet } from "./parts.js";
import { ask, needingApproval } from "./question.js";
import { capital, count, dayAndTime, duration, shortId, size } from "./words.js";

const PAST = 5; // Of each kind, beside all that are unfinished.
const TONES = { running: "good", serving: "good", filled: "good", pending: "info", starting: "info", updating: "info", open: "info", failed: "bad" };
const STEPS = { image: "getting its image", unpacking: "unpacking its image", results: "fetching its results" };
const STOPS = {
  jobs: ["job", "It is stopped, and you stop paying for it."],
  endpoints: ["endpoint", "Its URL stops answering, and you stop paying for it."],
  batches: ["batch", "The results that are done stay. You stop paying for it."],
  bids: ["bid", "It rents no more, and its leases end."],
};

let [hourly, paidIn] = [0n, ""];

const state = (name) => badge(TONES[name] ?? "plain", null, capital(name));
const paid = (each) => roundedDown(micro(each.paid_usd), 4);
const logs = (path, name) => actionButton("Logs", "logs", path, `Logs of ${name}`);
const stop = (kind, id, name) => actionButton("Stop", "stop", `${kind}/${id}`, `Stop the ${STOPS[kind][0]} ${name}`);

function job(each) {
  const name = shortId(each.id);
  const doing = each.waiting ? `waiting for ${each.waiting}` : (each.trouble ?? each.detail ?? (each.progress && (STEPS[each.progress.what] ?? `copying its ${each.progress.what}`)));
  const title = foreign([each.image, ...each.command].join(" "));
  const detail = line(name, duration(each.billed_ms), paid(each), doing);
  return item(each.id, title, state(each.state), detail, logs(`jobs/${each.id}`, name), !each.finished && stop("jobs", each.id, name));
}

function endpoint(each) {
  const serving = !each.finished && [each.url, `${each.ready} of ${each.wanted} ready`, count(each.requests, "request")];
  const latest = each.workers[0]?.job ?? each.jobs.at(-1);
  const detail = line(...(serving || []), paid(each), each.trouble ?? each.detail);
  return item(each.id, foreign(each.name), state(each.state), detail, latest && logs(`jobs/${latest}`, each.name), !each.finished && stop("endpoints", each.name, each.name));
}

function batch(each) {
  const name = shortId(each.id);
  const left = !each.finished && each.left_ms !== null && `${duration(each.left_ms)} left`;
  const detail = line(name, `${each.done} of ${count(each.total, "task")} done`, each.failed && `${each.failed} failed`, left, paid(each), each.trouble);
  return item(each.id, foreign(each.image), state(each.state), detail, logs(`batches/${each.id}`, name), !each.finished && stop("batches", each.id, name));
}

function bid(each) {
  const [name, { gpu, max_price: most }] = [shortId(each.id), each.order];
  const detail = line(name, most && `up to $${Number(String(most).replace("$", ""))} an hour`, paid(each), each.detail);
  return item(each.id, foreign([gpu ?? []].flat().join(", ") || "Any card"), state(each.state), detail, !each.finished && stop("bids", each.id, name));
}

function volume(each) {
  const detail = line(size(each.bytes), `changed ${dayAndTime(each.changed_at)}`, each.writer && `in use by job ${shortId(each.writer)}`);
  const remove = !each.writer && !each.token && actionButton("Delete", "delete-volume", each.name, `Delete the volume ${each.name}`);
  return item(`${each.token} ${each.name}`, foreign(each.name), null, detail, remove);
}

/** The unfinished ones, and then the latest others. A worker shows as its endpoint or batch. */
async function unfinishedFirst(kind) {
  const [live, latest] = await Promise.all([call(`${kind}?live=true`), call(`${kind}?limit=${4 * PAST}`)]);
  const past = latest.reverse().filter(({ id, pool }) => !pool && !live.some((each) => each.id === id));
  return [...live.reverse().filter(({ pool }) => !pool), ...past.slice(0, PAST)];
}

async function batches() {
  const latest = (await call("batches?limit=100")).reverse();
  return [...latest.filter((each) => !each.finished), ...latest.filter((each) => each.finished).slice(0, PAST)];
}

for (const [kind, load, row, none] of [
  ["jobs", () => unfinishedFirst("jobs"), job, "None. `gpumarket run` starts one."],
  ["endpoints", () => call("endpoints"), endpoint, "None. `gpumarket serve` starts one."],
  ["batches", batches, batch, "None. `gpumarket map` starts one."],
  ["bids", () => unfinishedFirst("bids"), bid, "None. `gpumarket bid` places one."],
  ["volumes", () => call("volumes"), volume, "None. `gpumarket run --volume` makes one."],
]) {
  const draw = (all) => show(byId(kind), all.length ? list(capital(kind), all.map(row)) : quiet(sentence(none)));
  pollPanel(`${kind}-trouble`, { everyMs: 2000, load, draw });
}

pollPanel("spend-trouble", {
  everyMs: 2000,
  load: () => call("budget"),
  draw({ spent_usd: spent, daily_usd: daily }) {
    show(
      byId("spend"),
      figure(`Now, in ${paidIn}`, `${exact(hourly)} an hour`),
      figure("Last 24 hours", roundedDown(micro(spent)), price(spent)),
      figure("Budget for 24 hours", daily === null ? "None" : price(daily)),
    );
  },
});

export function noteSpending(status, leases) {
  const bought = leases.filter((lease) => lease.role === "buyer" && lease.state === "running");
  [hourly, paidIn] = [sum(bought.map((lease) => micro(lease.usd_per_hour))), MONEY_KINDS[status.hub?.kind ?? "iou"]];
}

onAction("logs", (path, button) => followLog(path, button.ariaLabel));

onAction("stop", async (path, button) => {
  const [noun, effect] = STOPS[path.split("/")[0]];
  if (!(await ask(`${button.ariaLabel}?`, effect, "Stop it"))) return null;
  await act("DELETE", path);
  return `The ${noun} is stopped.`;
});

onAction(
  "delete-volume",
  needingApproval("volume", (name) => ({
    title: `Delete the volume ${plain(name)}?`,
    body: html("p", {}, "Its files are gone for good."),
    verb: "Delete it",
    call: ["DELETE", `volumes/${encodeURIComponent(name)}`],
    done: () => "The volume is deleted.",
  })),
);

// For the operator of a private market: its members, its invites, and who has asked to be paid.

import { onAction, onSubmit } from "./actions.js";
import { act, call } from "./api.js";
import { byId, foreign, html, plain, show, svg } from "./dom.js";
import { decimal, micro, price, roundedDown, typedAmount, typedCount } from "./money.js";
import { pollPanel } from "./panel.js";
import { actionButton, badge, facts, item, line, list, notice, party, quiet } from "./parts.js";
import { needingApproval } from "./question.js";
import { capital, count, dayAndTime } from "./words.js";

const QR_BORDER = 4;

const amount = (usd) => (usd === null ? "–" : roundedDown(micro(usd)));
const pathOf = (kind, name) => `${kind}/${encodeURIComponent(name)}`;

function member(each) {
  const seen = each.last_seen_at ? `Seen ${dayAndTime(each.last_seen_at)}` : "Not seen yet";
  const state = each.state !== "member" ? badge("bad", null, capital(each.state)) : each.online && badge("good", null, "Online");
  const cards = line(!each.online && seen, each.gpus.length && `Sells ${each.gpus.join(", ")}`, each.cards && `Rents ${count(each.cards, "card")}`);
  const sum = (name, usd) => html("td", { "data-name": name }, amount(usd));
  const buttons = [["Credit", "credit", `Give credit to ${each.name}`], ["Revoke", "revoke", `Revoke ${each.name}`]];
  return html(
    "tr",
    { "data-key": each.name },
    html("td", {}, html("div", { class: "name" }, each.key ? party(each.key, each.name) : foreign(each.name), state), quiet(cards)),
    [sum("Balance", each.balance_usd), sum("Earned", each.earned_usd), sum("Spent", each.spent_usd)],
    html("td", {}, html("div", {}, each.state === "member" && buttons.map(([words, action, label]) => actionButton(words, action, each.name, label)))),
  );
}

pollPanel("members-trouble", {
  everyMs: 5000,
  load: () => call("members"),
  draw(all) {
    const members = all.filter((each) => each.key);
    const head = html("tr", {}, ["Member", "Balance", "Earned", "Spent", html("span", { class: "unseen" }, "Actions")].map((name) => html("th", { scope: "col" }, name)));
    const table = html("table", { class: "members", "aria-label": "Members" }, html("thead", {}, head), html("tbody", {}, members.map(member)));
    show(byId("members"), members.length ? table : quiet("Nobody has joined yet."));
  },
});

function invite(each) {
  const uses = each.uses === 1 ? "For one" : `${each.used} of ${each.uses} used`;
  const detail = line(uses, micro(each.credit_usd) && `${price(each.credit_usd)} of credit each`, each.expires_at && `until ${dayAndTime(each.expires_at)}`);
  const reveal = actionButton("Show", "show-invite", each.name, `Show the invite ${each.name}`);
  return item(each.name, foreign(each.name), null, detail, reveal, actionButton("Revoke", "revoke-invite", each.name, `Revoke the invite ${each.name}`));
}

pollPanel("invites-trouble", {
  everyMs: 5000,
  load: () => call("invites"),
  draw(all) {
    const open = all.filter((each) => each.state === "open");
    show(byId("invites"), open.length ? list("Open invites", open.map(invite)) : quiet("No invite is open."));
  },
});

function drawInvite({ name, link, qr }) {
  const side = qr.length + 2 * QR_BORDER;
  const dark = qr.flatMap((row, y) => [...row.matchAll(/1+/g)].map((run) => `M${run.index + QR_BORDER} ${y + QR_BORDER}h${run[0].length}v1h-${run[0].length}z`));
  const code = svg("svg", { class: "qr", viewBox: `0 0 ${side} ${side}`, role: "img", "aria-label": "The link as a QR code" }, svg("path", { d: dark.join("") }));
  show(byId("invite-title"), "The invite ", foreign(name));
  show(byId("invite-code"), code);
  byId("invite-link").value = link;
  byId("invite").showModal();
  byId("invite-link").select();
  return null;
}

const makeInvite = needingApproval("invite", (order) => ({
  title: "Make this invite?",
  body: facts(order.name && ["Name", foreign(order.name)], ["For", count(order.uses ?? 1, "member")], order.credit && ["Credit for each", price(order.credit)]),
  verb: "Make it",
  call: ["POST", "invites", order],
  done: drawInvite,
}));

onSubmit(byId("new-invite"), ({ name, uses, credit }) => {
  const [many, usd] = [typedCount(uses.value, "how many may use it", "30") ?? 1, typedAmount(credit.value, "the credit in dollars", "5")];
  return makeInvite({ name: name.value.trim() || undefined, uses: many === 1 ? undefined : many, credit: usd ? decimal(usd) : undefined });
});

onAction("copy-invite", async () => {
  await navigator.clipboard.writeText(byId("invite-link").value);
  byId("invite").close();
  return "The link is copied.";
});

onAction(
  "show-invite",
  needingApproval("show-invite", (name) => ({
    title: `Show the invite ${plain(name)}?`,
    body: html("p", {}, "Whoever has it can join, and gets any credit that comes with it."),
    verb: "Show it",
    call: ["GET", pathOf("invites", name)],
    done: drawInvite,
  })),
);

onAction("revoke-invite", async (name) => {
  await act("DELETE", pathOf("invites", name));
  return "Nobody else can join by it. Those who did stay.";
});

onAction(
  "revoke",
  needingApproval("revoke", (name) => ({
    title: `Revoke ${plain(name)}?`,
    body: html("p", {}, "That machine can no longer sell or rent here, until you invite it again."),
    verb: "Revoke",
    call: ["DELETE", pathOf("members", name)],
    done: () => "Revoked.",
  })),
);

const giveCredit = needingApproval("credit", ({ name, usd }) => ({
  title: `Give ${price(usd)} of credit?`,
  body: facts(["Amount", price(usd)], ["To", foreign(name)]),
  verb: "Give it",
  call: ["POST", `${pathOf("members", name)}/credits`, { usd }],
  done: (now) => `${plain(now.name)} now has ${amount(now.balance_usd)}.`,
}));

onAction("credit", (name) => {
  const { member: field, usd } = byId("credit").elements;
  field.value = name;
  usd.focus();
});

onSubmit(byId("credit"), ({ member: field, usd }) => {
  const given = typedAmount(usd.value, "the amount in dollars", "5");
  if (!given || !field.value.trim()) throw new Error("Fill in a member's name and an amount.");
  return giveCredit({ name: field.value.trim(), usd: decimal(given) });
});

function request(each) {
  const who = each.name ?? "a stranger";
  const detail = line(each.note, `asked ${dayAndTime(each.asked_at)}`, `has earned ${amount(each.earned_usd)}`, each.recalled && "from before a restore, so you may have paid it");
  const decide = (words, state) => actionButton(words, "decide", `${state} ${each.id}`, `${words}: ${price(each.usd)} to ${who}`);
  return item(each.id, [html("span", { class: "key" }, price(each.usd)), party(each.key, each.name)], null, detail, decide("Mark paid", "paid"), decide("Refuse", "refused"));
}

pollPanel("cash-outs-trouble", {
  everyMs: 5000,
  load: () => call("cash-outs").catch((error) => (error.code === "no_hub" || error.code === "wrong_kind" ? [] : Promise.reject(error))),
  draw(waiting) {
    show(byId("cash-outs"), waiting.length ? list("Requests to be paid", waiting.map(request)) : quiet("Nobody is waiting to be paid."));
  },
});

const decide = needingApproval("cash-out", async ({ id, state }) => {
  const found = (await call("cash-outs")).find((each) => String(each.id) === id);
  if (!found) throw new Error("That request has been decided.");
  const effect = state === "paid" ? "This moves no money: pay them yourself first." : "The amount goes back to their balance.";
  return {
    title: state === "paid" ? "Mark it as paid?" : "Refuse it?",
    body: [facts(["Amount", price(found.usd)], ["To", party(found.key, found.name)], found.note && ["How", plain(found.note)]), notice("info", effect)],
    verb: state === "paid" ? "It is paid" : "Refuse it",
    call: ["PUT", pathOf("cash-outs", id), { state }],
    done: () => (state === "paid" ? "Marked as paid." : "Refused."),
  };
});

onAction("decide", (words) => {
  const [state, id] = words.split(" ");
  return decide({ id, state });
});

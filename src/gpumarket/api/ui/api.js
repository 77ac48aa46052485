// Calls the node, with the token that a ticket was traded for.

const TOKEN = "gpumarket.token";
const PATIENCE_MS = 10_000;

export class Down extends Error {}
export class ShutOut extends Error {}

let unsaved = null; // The token, in a browser that allows no storage.
let trading = Promise.resolve();
let refusal = "";

function token() {
  try {
    return unsaved ?? localStorage.getItem(TOKEN);
  } catch {
    return null;
  }
}

function keep(given) {
  try {
    if (given) localStorage.setItem(TOKEN, given);
    else localStorage.removeItem(TOKEN);
    unsaved = null;
  } catch {
    unsaved = given;
  }
}

async function send(path, body, headers = {}) {
  try {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: body ? { ...headers, "content-type": "application/json" } : headers,
      body: body && JSON.stringify(body),
      cache: "no-store",
      credentials: "omit",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    return { status: response.status, value: await response.json() };
  } catch {
    throw new Down("The node does not answer.");
  }
}

async function trade(ticket) {
  try {
    const { status, value } = await send("/ui/token", { ticket });
    if (status === 200) keep(value.token);
    refusal = status === 200 ? "" : "That address has been used, or is too old. Each works once, within two minutes.";
  } catch (error) {
    refusal = error.message;
  }
}

/** Take the ticket out of the address, and trade it. A bad one leaves a browser that is let in as it is. */
export function takeTicket() {
  const ticket = location.hash.slice(1);
  if (!ticket) return;
  history.replaceState(null, "", location.pathname);
  trading = trading.then(() => trade(ticket));
}

/** A GET, or with a body a POST. */
export async function call(path, body) {
  await trading;
  const used = token();
  if (!used) throw new ShutOut(refusal);
  const { status, value } = await send(`/v1/${path}`, body, { authorization: `Bearer ${used}` });
  if (status === 401) {
    if (token() === used) keep(null); // Another tab may have stored a newer one by now.
    refusal = "The node no longer accepts this browser's token.";
    throw new ShutOut(refusal);
  }
  if (status !== 200) throw new Error(value.detail ?? `The node answered ${status}.`);
  return value;
}

// Money is a BigInt of micro-dollars. A float only ever places a mark on a chart.

const MICRO = 1_000_000n;

export const MONEY_KINDS = { usdc: "USDC", credit: "credit", iou: "IOUs" };

/** From the API's string, which has exactly six decimals. */
export const micro = (text) => BigInt(text.replace(".", ""));

export const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0n);

export const most = (amounts) => amounts.reduce((top, amount) => (amount > top ? amount : top), 0n);

const dollars = (amount) => `$${(amount / MICRO).toLocaleString("en-US")}`;
const decimals = (amount) => String(amount % MICRO).padStart(6, "0");

/** With at least two decimals, and no zeros after them. */
export const exact = (amount) => `${dollars(amount)}.${decimals(amount).replace(/0{1,4}$/, "")}`;

/** Never more than it is, and never zero unless it is. */
export function roundedDown(amount, places = 2) {
  return amount < 10n ** BigInt(6 - places) ? exact(amount) : `${dollars(amount)}.${decimals(amount).slice(0, places)}`;
}

export const price = (text) => exact(micro(text));

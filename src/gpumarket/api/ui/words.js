// Counts, times and ids, as people read them.

const formatter = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (instant) => format.format(new Date(instant));
};

const CLOCK = { hour: "2-digit", minute: "2-digit", timeZoneName: "short" };

export const day = formatter({ day: "numeric", month: "short" });
export const weekdayAndTime = formatter({ weekday: "short", ...CLOCK });
const time = formatter(CLOCK);
export const dayAndTime = formatter({ day: "numeric", month: "short", ...CLOCK });

export const count = (number, noun) => `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;

export const gigabytes = (mb) => String(Number((mb / 1024).toFixed(1)));

/** The maker's name would push the model's number out of a narrow row. */
export const cardName = (model) => model.replace(/^(NVIDIA( GeForce)?|AMD( Radeon)?) (?=\S)/, "");

export const shortId = (id) => id.slice(id.indexOf(":") + 1).slice(0, 8);

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(ms) {
  const [hours, minutes, seconds] = [ms / 3_600_000, (ms / 60_000) % 60, (ms / 1000) % 60].map(Math.floor);
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m${seconds ? ` ${seconds}s` : ""}` : `${seconds}s`;
}

/** A time within a day needs no date. */
export const when = (instant) => (Math.abs(Date.parse(instant) - Date.now()) < 43_200_000 ? time : dayAndTime)(instant);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

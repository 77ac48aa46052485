// Asks again and again: one round at a time, and not while the tab is hidden.

/**
 * Gives what `load` returns to `draw`, and what it throws to `fail`. It starts stopped.
 * `refresh` asks at once, and drops the answer of a round that is under way, since that may be out of date.
 */
export function poll({ everyMs, load, draw, fail }) {
  let timer;
  let [isOn, isBusy, isStale] = [false, false, false];

  async function refresh() {
    clearTimeout(timer);
    isStale = isBusy;
    if (isBusy || !isOn || document.hidden) return;
    isBusy = true;
    try {
      const value = await load();
      if (isOn && !isStale) draw(value);
    } catch (error) {
      if (isOn && !isStale) fail(error);
    } finally {
      isBusy = false;
      timer = setTimeout(refresh, isStale ? 0 : everyMs);
    }
  }

  function run(shouldRun) {
    if (shouldRun === isOn) return;
    isOn = shouldRun;
    refresh();
  }

  document.addEventListener("visibilitychange", refresh);
  return { refresh, run };
}

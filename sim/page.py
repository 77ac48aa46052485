"""A run's report as one HTML page, with its charts drawn inline so that it needs nothing else."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape

from sim.evidence import Evidence, Json
from sim.report import headlines, sales, waits_ms

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT, _LEFT, _BELOW = 480, 220, 44, 24
_COLOURS = ("#2f7ed8", "#e07b00", "#2a9d5c", "#c2418f", "#7a62d0", "#8a8a8a")
_WAIT_STEPS_MS = (100, 250, 500, 1000, 5000, 30_000)
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 1040px; margin: 2em auto; padding: 0 1em }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); gap: 0 2em }
h2 { font-size: 1em } th { text-align: left; padding-right: 2em; font-weight: 500; vertical-align: top }
text { fill: currentColor; font-size: 11px } line { stroke: #8884 } pre { overflow: auto }
"""


def render_page(evidence: Evidence, report: Json) -> str:
    sold = sales(evidence)
    minutes = [step * evidence.calm_from_ms / 120 / 60_000 for step in range(120)]
    running = [(at, sum(sale.at_ms <= at * 60_000 < sale.ended_ms for sale in sold)) for at in minutes]
    prices = {
        card: [(s.at_ms / 60_000, s.rate_per_card / 1e6) for s in sold if s.card == card]
        for card in report["prices"]
    }
    charts = {
        "Running leases, by minute": _plot({"": running}, joined=True),
        "USD a GPU-hour of each lease, by minute": _plot(prices, joined=False),
        "Time to lease": _bars(_wait_counts(evidence)),
        "How leases ended": _bars(report["endings"]),
        "Refusals": _bars(report["refusals"]),
    }
    rows = "".join(f"<tr><th>{name}<td>{escape(str(value))}" for name, value in headlines(report))
    broken = "".join(
        f"<h2>Promise {v['promise']}: {escape(v['what'])}</h2><pre>{escape(chr(10).join(v['events']))}</pre>"
        for v in report["violations"]
    )
    sections = "".join(f"<section><h2>{title}</h2>{chart}</section>" for title, chart in charts.items())
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>gpumarket, seed {report['seed']}</title><style>{_STYLE}</style>"
        f"<h1>A simulated market</h1><table>{rows}</table>{broken}<main>{sections}</main></html>\n"
    )


def _wait_counts(evidence: Evidence) -> dict[str, int]:
    names = [f"under {step / 1000:g} s" for step in _WAIT_STEPS_MS] + ["longer", "no lease"]
    counts = Counter(
        names[-1 if wait is None else sum(wait >= s for s in _WAIT_STEPS_MS)] for wait in waits_ms(evidence)
    )
    return {name: counts[name] for name in names}


def _bars(counts: Mapping[str, int]) -> str:
    if not any(counts.values()):
        return "<p>None.</p>"
    shapes = []
    for row, (name, count) in enumerate(counts.items()):
        top, length = row * 22, 330 * count / max(counts.values())
        shapes.append(
            f'<text x="94" y="{top + 13}" text-anchor="end">{escape(name)}</text>'
            f'<rect x="100" y="{top}" width="{length:.1f}" height="17" fill="{_COLOURS[0]}"/>'
            f'<text x="{105 + length:.1f}" y="{top + 13}">{count}</text>'
        )
    return _svg(shapes, 22 * len(counts))


def _plot(series: Mapping[str, Points], *, joined: bool) -> str:
    points = [point for line in series.values() for point in line]
    if not points:
        return "<p>None.</p>"
    most_x, most_y = (max(point[axis] for point in points) or 1 for axis in (0, 1))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(_LEFT + (_WIDTH - _LEFT - 14) * x / most_x, 1), round(
            8 + (_HEIGHT - _BELOW - 8) * (1 - y / most_y), 1
        )

    shapes, legend = [], []
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = place(share * most_x, share * most_y)
        shapes.append(
            f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>'
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{share * most_y:.3g}</text>'
            f'<text x="{x}" y="{_HEIGHT - 6}" text-anchor="middle">{share * most_x:.1f}</text>'
        )
    for number, (name, line) in enumerate(series.items()):
        colour, placed = _COLOURS[number % len(_COLOURS)], [place(*point) for point in line]
        if joined:
            path = " ".join(f"{x},{y}" for x, y in placed)
            shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        else:
            shapes += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}" opacity=".7"/>' for x, y in placed]
            legend.append(f'<span style="color:{colour}">●</span> {escape(name)}')
    return _svg(shapes, _HEIGHT) + " &nbsp; ".join(legend)


def _svg(shapes: list[str], height: int) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img">{"".join(shapes)}</svg>'

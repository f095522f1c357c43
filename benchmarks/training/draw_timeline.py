#!/usr/bin/env python3
"""Draws a few steps of a timeline as the SVG picture in docs/context.md."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

WIDTH, MARGIN, LANE = 960, 110, 20
COLOURS = {
    "step": "#d5d9de",
    "range": "#a9cdf0",
    "op": "#d8bff0",
    "collective": "#f5dd8c",
    "wait": "#f2a08f",
    "move": "#8fd19e",
}


def text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.1f}" y="{y + 14}">{escape(words)}</text>'


def box(x: float, y: float, width: float, category: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{max(width, 1):.1f}" height="{LANE - 1}" '
        f'fill="{COLOURS[category]}" stroke="white" stroke-width="0.5"/>'
    )


def draw(events: list[Event], steps: range) -> str:
    slices = [event for event in events if event["ph"] == "X"]
    chosen = [event for event in slices if event["args"].get("step") in steps]
    begin = min(event["ts"] for event in chosen)
    end = max(event["ts"] + event["dur"] for event in chosen)
    scale = (WIDTH - MARGIN - 10) / (end - begin)
    shown = [event for event in slices if event["ts"] < end and event["ts"] + event["dur"] > begin]
    shown.sort(key=lambda event: (event["ts"], -event["dur"]))
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}

    parts = [
        text(MARGIN + 1000 * ms * scale, 0, f"| {ms} ms")
        for ms in range(int((end - begin) / 1000) + 1)
    ]
    top = LANE + 4
    for process, row in sorted({(event["pid"], event["tid"]) for event in shown}):
        parts += [
            text(4, top, f"rank {process - 1}"),
            text(4, top + LANE - 4, names[row].split(" (")[0]),
        ]
        ends: list[float] = []
        lanes = 2
        for event in (event for event in shown if event["tid"] == row):
            ends = [later for later in ends if later > event["ts"] + 0.002]
            x = MARGIN + max(event["ts"] - begin, 0) * scale
            width = MARGIN + (min(event["ts"] + event["dur"], end) - begin) * scale - x
            parts.append(box(x, top + LANE * len(ends), width, event["cat"]))
            if width > 6.5 * len(event["name"]) + 6:
                parts.append(text(x + 3, top + LANE * len(ends), event["name"]))
            ends.append(event["ts"] + event["dur"])
            lanes = max(lanes, len(ends))
        top += LANE * lanes + 10
    meanings = ["step", "own range", "op", "collective", "waiting for peers", "moving data"]
    for index, (category, meaning) in enumerate(zip(COLOURS, meanings, strict=True)):
        x = MARGIN + 140 * index
        parts += [box(x, top, LANE, category), text(x + LANE + 4, top, meaning)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top + LANE + 6}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--first", type=int, default=100, help="the first step to draw")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    events = json.loads(arguments.trace.read_text(encoding="utf-8"))["traceEvents"]
    print(draw(events, range(arguments.first, arguments.first + arguments.steps)))


if __name__ == "__main__":
    main()

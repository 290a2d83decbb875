"""The benchmark's chart."""

import math
from html import escape

LEFT, OCTAVE, ROW, TOP = 250, 100, 22, 50


def ratio_chart(ratios):
    """Bars from 1x to each ratio, on a logarithmic axis, as SVG."""
    ticks = [2**power for power in range(-1, math.ceil(math.log2(max(2, *ratios.values()))) + 1)]
    width, bottom = LEFT + OCTAVE * (len(ticks) - 2) + 60, TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 30}" font-family="sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="25" font-size="15">The fastest peer\'s time over graphc\'s</text><g font-size="12">',
    ]
    for tick in ticks:
        x, colour = LEFT + OCTAVE * math.log2(tick), "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 5}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for position, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, length = TOP + ROW * position, OCTAVE * math.log2(ratio)
        bar = f'x="{LEFT + min(length, 0):.1f}" y="{y}" width="{abs(length):.1f}" height="{ROW - 6}"'
        parts.append(f'<rect {bar} fill="{"#2b6cb0" if ratio >= 1 else "#c05621"}"/>')
        parts.append(f'<text x="10" y="{y + 12}">{escape(name)}</text>')
        parts.append(f'<text x="{LEFT + max(length, 0) + 5:.1f}" y="{y + 12}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</g></svg>\n"])

"""The figures as Markdown tables, and the one chart."""

from statistics import median

BAR, WIDTH, LEFT = 34, 720, 120


def medians(rounds):
    return {figure: median(each[figure] for each in rounds) for figure in rounds[0]}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(title, rows):
    figures = list(dict.fromkeys(figure for row in rows.values() for figure in row))
    lines = [[title, *figures], ["---", *["--:"] * len(figures)]]
    for name, row in rows.items():
        lines.append([name, *(number(row[each]) if each in row else "" for each in figures)])
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return text + "".join(ratios(rows, figures))


def ratios(rows, figures):
    """sqsjobs against whichever peer is best at each figure."""
    peers = [row for name, row in rows.items() if not name.startswith("sqsjobs")]
    for name, ours in rows.items():
        if name.startswith("sqsjobs") and peers:
            best = {f: (max if f.endswith("/s") else min)(p[f] for p in peers) for f in figures}
            said = ", ".join(f"{ours[figure] / best[figure]:.2f}x {figure}" for figure in figures)
            yield f"\n{name}, against the best peer in each column: {said}\n"


def chart(title, rates):
    """An SVG with a bar for each, that reads on a light page and on a dark one."""
    scale = (WIDTH - LEFT - 70) / max(rates.values())
    parts = [f'<text x="0" y="16" font-weight="600">{title}</text>']
    for place, (name, rate) in enumerate(sorted(rates.items(), key=lambda each: -each[1])):
        top, length = 32 + place * BAR, round(rate * scale)
        colour = "#2f81f7" if name == "sqsjobs" else "#9198a1"
        parts += [
            f'<text x="0" y="{top + 17}">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length}" height="24" rx="3" fill="{colour}"/>',
            f'<text x="{LEFT + length + 8}" y="{top + 17}">{number(rate)}</text>',
        ]
    size = f'width="{WIDTH}" height="{32 + len(rates) * BAR}"'
    style = 'font-family="system-ui, sans-serif" font-size="15" fill="#768390"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )

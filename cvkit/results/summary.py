"""A result's summary, and its rendering as text or HTML."""

import html
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

_WIDTH = 88
_LONGEST_LABEL = 40  # a longer one gets a line to itself, above its figures


class Summary(NamedTuple):
    """A title, labelled facts, a table whose first row is its header, and sentences."""

    title: str
    facts: Sequence[tuple[str, str]]
    table: Sequence[Sequence[str]]
    remarks: Sequence[str]
    notes: Sequence[str]

    def text(self) -> str:
        indent = max(len(label) for label, _ in self.facts) + 2
        lines = [self.title]
        lines += [_wrapped(f"{label}:".ljust(indent), fact) for label, fact in self.facts]
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        widths[0] = max(len(row[0]) for row in self.table if len(row[0]) <= _LONGEST_LABEL)
        lines.append("")
        for label, *cells in self.table:
            if len(label) > _LONGEST_LABEL:
                lines.append(_wrapped("", label))
                label = ""
            padded = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
            lines.append("  ".join([label.ljust(widths[0]), *padded]).rstrip())
        if self.remarks or self.notes:
            lines.append("")
        lines += [_wrapped("", remark) for remark in self.remarks]
        lines += [_wrapped("Note: ", sentence) for sentence in self.notes]
        return "\n".join(lines)

    def html(self) -> str:
        left, right, whole = "text-align:left", "text-align:right", ";white-space:nowrap"
        facts = [
            _cell("th", label, left + whole) + _cell("td", fact, left) for label, fact in self.facts
        ]
        header, *body = [
            _cell("th", row[0], left)
            + "".join(
                _cell("td", c, right + whole) if n else _cell("th", c, right) for c in row[1:]
            )
            for n, row in enumerate(self.table)
        ]
        sentences = [*self.remarks, *(f"Note: {sentence}" for sentence in self.notes)]
        # The classes keep notebooks from reading a name's dollar signs as mathematics.
        return (
            '<div class="cvkit tex2jax_ignore mathjax_ignore" style="overflow-wrap:break-word">'
            f"<p><strong>{html.escape(self.title)}</strong></p>"
            f'<table style="margin-bottom:1em">{_rows(facts)}</table>'
            f"<table><thead>{_rows([header])}</thead><tbody>{_rows(body)}</tbody></table>"
            f"{''.join(f'<p>{html.escape(sentence)}</p>' for sentence in sentences)}</div>"
        )


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def _cell(tag: str, text: str, style: str) -> str:
    return f'<{tag} style="{style};padding:2px 10px">{html.escape(text)}</{tag}>'


def _rows(rows: Sequence[str]) -> str:
    return "".join(f"<tr>{row}</tr>" for row in rows)


def figure(value: float | None, noise: float = 0.0) -> str:
    """Five significant digits, or nothing."""
    if value is None or value != value:
        return ""
    if abs(value) < noise < float("inf"):
        return "0"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"


def limits(lower: float | None, upper: float | None) -> str:
    """An interval, or nothing."""
    return f"({figure(lower)}, {figure(upper)})" if figure(lower) else ""


def without_empty_columns(table: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """Drop each column that has only its header."""
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


class Summarised:
    """Printing, for a class with a ``_summary`` method."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def summary(self) -> str:
        """The text that ``print`` shows."""
        return self._summary().text()

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._summary().html()

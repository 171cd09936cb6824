"""The tables of a fit's summary."""

import html

import pandas as pd
from scipy import special


class Summary(str):
    """Text that shows itself as it is, in a terminal or a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def as_text(self) -> str:
        """The plain text."""
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def wald_table(estimates: pd.Series, errors: pd.Series, alpha: float) -> pd.DataFrame:
    """Estimates with their z tests and intervals."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha={alpha!r} is not between 0 and 1. Use 0.05 for 95% intervals.")
    z, margin = estimates / errors, -special.ndtri(alpha / 2) * errors
    table = pd.DataFrame({"coef": estimates, "std err": errors, "z": z})
    table["P>|z|"] = 2 * special.ndtr(-abs(z))
    table[f"[{alpha / 2:g}"], table[f"{1 - alpha / 2:g}]"] = estimates - margin, estimates + margin
    return table


def table_text(frame: pd.DataFrame) -> str:
    """A table as plain text, to four decimals."""

    def shown(value: float) -> str:
        return f"{value:.4f}" if abs(value) < 1e7 else f"{value:.4e}"

    return "\n".join(line.rstrip() for line in frame.to_string(float_format=shown).splitlines())

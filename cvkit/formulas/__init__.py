"""Model formulas: their terms, and their matrices on any rows."""

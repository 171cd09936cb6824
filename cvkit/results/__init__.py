"""Results, and the ways to look at them."""

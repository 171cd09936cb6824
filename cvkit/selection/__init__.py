"""Selection procedures: steps that see only training rows."""

"""Arguments in, folds out."""

"""Finding plugins, and settling who owns a model."""

"""The plugins that come with the core. They use the same hooks as any other."""

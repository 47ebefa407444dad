"""Word vectors: from a model or from the user, and their cache."""

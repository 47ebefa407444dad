"""Makes word vectors with a model or reads them from the user's files, and caches them."""

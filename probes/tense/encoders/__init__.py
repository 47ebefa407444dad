"""Makes sentence vectors, and reads the corpus from which the built-in encoders learn."""

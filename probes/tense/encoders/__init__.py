"""Sentence vectors, and the corpus from which the study's own encoders learn."""

"""Reads text, tables, treebanks and word vectors, and downloads or generates treebanks."""

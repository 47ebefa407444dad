"""Reads users' files: text, tables, treebanks and word vectors. Downloads and makes treebanks."""

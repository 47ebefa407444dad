"""Turns source code into a treebank: finds the files, parses them, and splits their trees."""

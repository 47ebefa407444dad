"""Implements the `hyperbolic` command: its flags, options files and printing.

No other part of the package knows the name of a flag. For each command, a public function adds its
flags to a parser and returns its handler, which is the private function of the same name.
"""

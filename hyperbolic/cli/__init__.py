"""The `hyperbolic` command: flags, options files and printing. Only this knows a flag's name."""

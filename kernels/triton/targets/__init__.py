"""The targets that are not tied to one op. `pairs/choices.py` says what their methods do."""

"""Layout rules: which layouts an op accepts, derived from how its axes correspond."""

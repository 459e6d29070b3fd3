"""The registry of ops and their rules, and the builder that applies them."""

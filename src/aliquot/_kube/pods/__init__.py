"""A task as a Pod and its claims: what they say, and what their status means."""

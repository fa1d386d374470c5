"""What a client may rely on whatever the backend. Each test runs against all three."""

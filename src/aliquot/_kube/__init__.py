"""The Kubernetes backend and store, and what they share with the node agent."""

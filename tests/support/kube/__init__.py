"""A real Kubernetes of the test's own: a control plane, fake nodes and a real one."""

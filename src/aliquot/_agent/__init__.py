"""The node agent: a Dynamic Resource Allocation driver for one node's GPUs."""

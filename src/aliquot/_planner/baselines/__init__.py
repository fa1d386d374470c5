"""The policies of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), for comparison."""

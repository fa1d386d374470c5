"""Node set-up: from a configuration to files, units and MIG layouts."""

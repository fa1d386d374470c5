"""Records in the cluster, and the election of the one server that writes them."""

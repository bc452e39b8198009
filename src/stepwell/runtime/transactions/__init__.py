"""Jobs' own transactions, on connections that the node's services never need."""

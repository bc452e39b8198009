"""The network side of a model call: proxies, connections, and the bytes of a reply."""

"""Tracking who uses a server and whether it runs, and stopping the server.

All of this relies on file locks, which the kernel releases no matter how their holder exits.

The keeper process runs this package without the rest of stepwell, to stay small and start fast. So
the package imports only the standard library, and its own modules by relative name.
"""

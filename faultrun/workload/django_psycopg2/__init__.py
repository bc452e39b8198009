"""A database backend for Django, so that one process can write through both of its drivers."""

"""The HTTP service, its worker and its command line."""

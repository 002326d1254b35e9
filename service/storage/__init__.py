"""Stored files: in a folder or in S3, with garbage collection and scratch space."""

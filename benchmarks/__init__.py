"""gradfit beside its peers. Run `make bench`."""

"""The columnar formats: Parquet and Arrow."""

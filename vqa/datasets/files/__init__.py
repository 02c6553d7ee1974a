"""Reading JSON, CSV, Excel and Parquet files as rows. `reader.py` chooses the format."""

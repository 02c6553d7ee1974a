"""Reports of finished runs, as tables, JSON and an HTML page. Nothing here imports torch."""

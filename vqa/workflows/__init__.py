"""Whole jobs, such as one `vqa train`, put together from the packages below."""

"""A compile from end to end: what the user gives, the pipeline, and code that runs or ships."""

"""What ops mean, in graph ops, for every importer and the builder. It knows no file format."""

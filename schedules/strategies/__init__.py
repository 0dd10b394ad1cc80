"""The ways to give a stage its loops, a file or a folder for each."""

"""What can be told of a model: its contents, its speed, and how far it is from another."""

"""The measured search for faster schedules."""

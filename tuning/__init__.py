"""The measured search for faster schedules, and its log. `log` needs no part of the compiler."""

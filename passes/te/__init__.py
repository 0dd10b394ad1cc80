"""Passes that edit te stages: fusion, layouts and schedules."""

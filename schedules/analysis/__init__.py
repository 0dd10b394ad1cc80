"""What strategies and passes ask about a stage: its accesses, regions, legality and cost."""

"""Transfers run while a seeded schedule of faults strikes; a checker then reads the topics."""

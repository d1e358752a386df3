"""What released versions store, and the check that this build still reads it."""

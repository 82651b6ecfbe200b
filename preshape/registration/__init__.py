"""Label-blind initial correspondence for each kind of shape: handedness, pose search, matching and templates."""

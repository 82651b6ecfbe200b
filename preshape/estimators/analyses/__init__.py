"""Classical morphometric analyses of label-blind shapes, each with a permutation test and an interval."""

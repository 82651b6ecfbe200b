"""`HierarchicalShapeModel` and the stages of its fit."""

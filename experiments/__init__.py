"""Work that spans the layers: recipes, the demo, comparisons and reports."""

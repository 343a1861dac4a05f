"""From scores to likelihood ratios: calibration, quality measures and fusion."""

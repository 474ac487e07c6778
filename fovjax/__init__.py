"""Predicts where a viewer of 360° video will look, 1 to 10 seconds ahead."""

"""The `Tracker`, predictors, detectors, and input and output conversion."""

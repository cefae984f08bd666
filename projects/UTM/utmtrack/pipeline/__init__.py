"""Whole-video jobs: `utm track`, offline refinement and tuning."""

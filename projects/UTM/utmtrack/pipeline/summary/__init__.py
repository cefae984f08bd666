"""Counts at lines, seconds in zones, distances and speeds, from one video's tracks."""

# Names of a summary's files. The modules import supervision, so only their users load them.
FILE_NAMES = TRACKS_NAME, COUNTS_NAME, PAGE_NAME = "tracks.csv", "counts.csv", "summary.html"

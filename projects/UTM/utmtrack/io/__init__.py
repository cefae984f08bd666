"""Readers and writers of videos, streams, image sequences, labels, detections and results."""

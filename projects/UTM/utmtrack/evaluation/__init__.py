"""Tracking metrics, the Detectron2 evaluator, the HTML report and benchmark submissions."""

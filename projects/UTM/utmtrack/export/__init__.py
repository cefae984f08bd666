"""Compiled back ends: ONNX export, OpenVINO and quantization."""

"""Seeded random ONNX models, checked against ONNX Runtime. See test_random_models.py."""

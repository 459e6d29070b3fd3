"""The ONNX importer. Only this package of the frontend needs `onnx`."""

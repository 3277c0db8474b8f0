"""The chaos drill, which `make chaos` runs. Start reading at `drill.py`."""

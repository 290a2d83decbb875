"""The ops of object detection, which `vision.ops` exports."""

__all__: list[str] = []

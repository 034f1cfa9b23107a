"""One file API for the local disk, S3, Google Cloud Storage, Azure and the Hugging Face hub."""

from transforms.storage.concurrency import map_concurrently
from transforms.storage.content import Stream
from transforms.storage.file_info import FileInfo
from transforms.storage.location import Location, is_local

__all__ = ["FileInfo", "Location", "Stream", "is_local", "map_concurrently"]

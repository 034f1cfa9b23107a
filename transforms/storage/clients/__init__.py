"""One client for each object store. A client's library is imported on first use."""

from transforms.storage.clients.protocol import Client

SCHEMES = ("s3", "gs", "abfs", "abfss")


def create_client(bucket_url: str, retry_timeout_seconds: float) -> Client:
    """Create the client for `bucket_url`, with the credentials of the environment."""
    scheme, _, bucket = bucket_url.partition("://")
    match scheme:
        case "s3":
            from transforms.storage.clients.s3 import S3Client

            return S3Client(bucket, retry_timeout_seconds)
        case "gs":
            from transforms.storage.clients.gcs import GcsClient

            return GcsClient(bucket, retry_timeout_seconds)
        case "abfs" | "abfss":
            from transforms.storage.clients.azure import AzureClient

            return AzureClient(bucket_url, retry_timeout_seconds)
    raise ValueError(f"{scheme}:// is not an object store scheme.")

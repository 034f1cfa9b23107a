"""The client for S3 and S3-compatible services.

obstore transfers the data. botocore resolves the credentials, endpoint and region as the AWS CLI
does, and deletes directory markers.
"""

import functools
import os
import urllib.parse
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError
from obstore.store import S3Store

from transforms.storage.clients.obstore_client import ObstoreClient

_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn")
_DEFAULT_REGION = "us-east-1"
_BOTOCORE_MAX_ATTEMPTS = 9  # Its back-off then totals about 45 seconds.
# botocore refreshes credentials 10 minutes before they expire at the latest.
_CREDENTIALS_LIFETIME = timedelta(minutes=8)


class S3Client(ObstoreClient):
    max_delete_batch_size = 1000

    def __init__(self, bucket: str, retry_timeout_seconds: float) -> None:
        session = botocore.session.get_session()
        credentials = session.get_credentials()
        self._bucket = bucket
        self._botocore_client = _create_regional_client(session, bucket, bool(credentials))
        create_store = functools.partial(
            S3Store,
            bucket,
            endpoint=self._botocore_client.meta.endpoint_url.rstrip("/"),
            region=self._botocore_client.meta.region_name,
            virtual_hosted_style_request=False,
            skip_signature=not credentials,
            credential_provider=functools.partial(_fetch_credentials, credentials),
        )
        super().__init__(create_store, retry_timeout_seconds)

    def list_keys(self, prefix: str) -> list[str]:
        """Return every key under `prefix`, and each empty object's key with "/" appended too."""
        keys = set()
        for meta in self._store.list(prefix).collect():
            if meta["path"].startswith(prefix):
                keys.add(meta["path"])
            if not meta["size"]:
                keys.add(f"{meta['path']}/")
        return sorted(keys)

    def put_if_match(self, key: str, data: bytes, etag: str | None) -> bool:
        if os.environ.get("AWS_CONDITIONAL_PUT") == "disabled":
            self.put(key, memoryview(data))
            return True
        return super().put_if_match(key, data, etag)

    def delete(self, keys: Sequence[str]) -> None:
        if file_keys := [key for key in keys if not key.endswith("/")]:
            super().delete(file_keys)
        if markers := [{"Key": key} for key in keys if key.endswith("/")]:
            response = self._botocore_client.delete_objects(
                Bucket=self._bucket, Delete={"Objects": markers, "Quiet": True}
            )
            if errors := response.get("Errors"):
                raise OSError(f"Cannot delete {errors[0]['Key']}: {errors[0]['Code']}")


def _create_regional_client(session: Any, bucket: str, has_credentials: bool) -> Any:
    """Create a botocore client for the bucket's region, or the configured one if not on AWS."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": _BOTOCORE_MAX_ATTEMPTS},
        signature_version="s3v4" if has_credentials else botocore.UNSIGNED,
    )
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
    client = session.create_client("s3", region or _DEFAULT_REGION, config=config)
    hostname = urllib.parse.urlsplit(client.meta.endpoint_url).hostname
    if not hostname.endswith(_AWS_DOMAINS):
        return client
    return session.create_client("s3", _find_bucket_region(client, bucket), config=config)


def _find_bucket_region(client: Any, bucket: str) -> str:
    try:
        response = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # S3 names the region even when it denies access.
        response = error.response
        if response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    return headers.get("x-amz-bucket-region", client.meta.region_name)


def _fetch_credentials(credentials: Any) -> Any:
    """Return botocore's current credentials in obstore's format, refreshing them if necessary."""
    frozen = credentials.get_frozen_credentials()
    return {
        "access_key_id": frozen.access_key,
        "secret_access_key": frozen.secret_key,
        "token": frozen.token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LIFETIME,
    }

"""The client for Azure Blob Storage, with or without a hierarchical namespace."""

import functools

from obstore.store import AzureStore

from transforms.storage.clients.obstore_client import ObstoreClient

_COPY_PART_BYTES = 2**24


class AzureClient(ObstoreClient):
    max_delete_batch_size = 256

    def __init__(self, container_url: str, retry_timeout_seconds: float) -> None:
        create_store = functools.partial(AzureStore.from_url, container_url)
        super().__init__(create_store, retry_timeout_seconds)

    def copy(self, key: str, target: str) -> None:
        """Copy the blob through this process.

        Azure's server-side copy may return while the target is still empty, and obstore does not
        wait for it to finish.
        """
        response = self._store.get(key)
        upload = self.start_upload(target, _COPY_PART_BYTES)
        for chunk in response.stream(min_chunk_size=_COPY_PART_BYTES):
            upload.write(memoryview(chunk))
        upload.commit()  # Azure has no abort request. It discards uncommitted blocks itself.

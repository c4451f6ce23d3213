"""Running requests: admission, worker threads and reply buffers."""

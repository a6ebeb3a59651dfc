"""Runs an adapter: batching, caching, devices and processes.

`scoring` requests embeddings from `cached_adapters`, which looks them up in a `batch_cache`. For each missing batch,
the cache loads the inputs (`batching`, `loading`), calls the model (`invocation`) and stores the outputs
(`memory_cache`, `disk_cache`). A `runtime` creates these objects for one adapter.
"""

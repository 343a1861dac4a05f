"""Where and how work runs: the device, the thread pool, the EM loop and linear algebra."""

"""The API process: the FastAPI application, and the server that runs it."""

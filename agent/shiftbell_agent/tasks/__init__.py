"""Routes and pipelines, which run in a child process. The agent itself imports only `launch`."""

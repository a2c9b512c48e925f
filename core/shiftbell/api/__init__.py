"""The requests and answers of the HTTP API, shared by the hub and its client."""
